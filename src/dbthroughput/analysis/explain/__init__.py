"""Takes a workload apart by experiment, and says what limits it."""
