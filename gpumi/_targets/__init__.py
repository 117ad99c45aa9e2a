"""Scores against many targets at once."""
