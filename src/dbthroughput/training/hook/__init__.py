"""What runs inside a user's job. It records and obeys, and all judging happens outside.

It is a guest there, so it uses only the standard library of Python 3.8, and starts no thread. Of
our other modules it imports only `thresholds.py`, and those in `system` that keep to the same rule.
`sitecustomize.py` is where it starts.
"""
