"""Files of tokens, bare or with Megatron's index."""
