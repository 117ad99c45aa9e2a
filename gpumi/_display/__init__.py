"""Ranked results as text, HTML, files and plots. Users' names stay text in each."""
