"""Decides which runs to make, and makes them: compare, sweep and explain."""
