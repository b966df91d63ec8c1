"""LevelDB, which has no read-only open and so is read through a shadow folder."""
