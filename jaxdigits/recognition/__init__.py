"""From a user's picture to a model's input, and from there to an answer."""
