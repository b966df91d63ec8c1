"""Judges results. Nothing here starts a process or reads a database."""
