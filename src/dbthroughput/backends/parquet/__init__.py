"""Parquet files, whose records are rows."""
