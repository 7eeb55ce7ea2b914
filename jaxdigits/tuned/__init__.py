"""The fast CPU path: a pass over any function's jaxpr, which computes the same from other parts.

Feature maps are laid out as rows, (height, width, batch, channels), or as planes, (height, channels, width, batch).
A pixel is then one long contiguous row, and every spatial operation either mixes whole rows or is a matrix product.
"""
