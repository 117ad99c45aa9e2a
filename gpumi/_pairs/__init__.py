"""Columns encoded once, and the joint tables of any two of them with a target."""
