"""Carries out a plan: has an engine count each block, and finishes the sums."""
