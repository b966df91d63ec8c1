"""What a value means: tensors, the messages and images that hold them, and their batches."""
