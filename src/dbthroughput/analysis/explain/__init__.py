"""Says what limits a workload, from the evidence that the experiments gathered."""
