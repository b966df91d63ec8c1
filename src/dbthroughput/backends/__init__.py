"""The interfaces of a format, the registry, the dataset, and a folder for each format."""
