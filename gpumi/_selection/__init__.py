"""The criteria, the greedy loop, and where it stops."""
