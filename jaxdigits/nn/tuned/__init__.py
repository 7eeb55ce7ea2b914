"""The fast CPU path. It computes what the layers define, and holds no mathematics of its own.

Feature maps are laid out as (height, width, batch, channels), so that a pixel is one long
contiguous row. Every spatial operation then either mixes whole rows or is a matrix product.
"""
