"""The backend contract, the registry, and one folder per kind of database."""
