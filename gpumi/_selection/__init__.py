"""Choosing sets and pairs of features."""
