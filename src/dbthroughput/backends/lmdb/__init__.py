"""LMDB, in its 0.9 and 1.0 formats."""
