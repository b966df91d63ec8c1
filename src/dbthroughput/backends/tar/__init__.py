"""Tar files of WebDataset samples."""
