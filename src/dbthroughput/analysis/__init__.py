"""Results in, judgements out."""
