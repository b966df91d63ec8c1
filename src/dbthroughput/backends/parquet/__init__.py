"""Parquet files, one column at a time."""
