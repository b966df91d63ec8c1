"""The code that runs while the clock does."""
