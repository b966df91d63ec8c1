"""Renders results, with a file for each format."""
