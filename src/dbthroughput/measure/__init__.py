"""Workloads in, results out: the one way to measure."""
