"""Layers, models and the pure functions of them. Nothing here does I/O."""
