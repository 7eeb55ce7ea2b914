"""Recipes, optimisers, augmentation and the one training loop."""
