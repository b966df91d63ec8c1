"""Zarr."""

MARKS = ("zarr.json", ".zarray", ".zgroup")  # the files of metadata, of which each node has one
