"""Caffe2's minidb: one file of length-prefixed records."""
