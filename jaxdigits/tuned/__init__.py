"""The fast CPU path. It computes what the layers define, and holds no mathematics of its own.

Feature maps are laid out as rows, (height, width, batch, channels), or with few channels as planes,
(channels, height, width, batch). A pixel is then one long contiguous row, and every spatial operation
either mixes whole rows or is a matrix product.
"""
