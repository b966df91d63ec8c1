"""A folder tree, with relative paths as keys."""
