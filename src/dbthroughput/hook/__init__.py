"""What runs inside a user's job. It records and obeys, and all judging happens outside.

It is a guest there, so it uses only the standard library of Python 3.8, imports nothing else of
ours, starts no thread, and draws no random number. `sitecustomize.py` is where it starts.
"""
