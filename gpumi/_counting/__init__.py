"""Decides how each column is read, and has an engine count it that way."""
