"""Making databases."""
