"""Runs a user's own loader in a worker. PyTorch is imported only by the user."""
