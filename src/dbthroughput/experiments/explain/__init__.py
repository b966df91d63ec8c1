"""Takes a workload apart by experiment."""
