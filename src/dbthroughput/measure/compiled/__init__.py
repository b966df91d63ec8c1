"""The timing loop, and the shares and orders in which it reads."""
