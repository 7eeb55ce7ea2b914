"""Data sets: the one type, a reader for each format, downloads and splits."""
