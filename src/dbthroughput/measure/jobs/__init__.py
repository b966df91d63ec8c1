"""Starts a training script with the hook in it, and follows it from outside."""
