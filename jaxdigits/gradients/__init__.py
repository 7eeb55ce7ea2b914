"""The hand-derived backward pass, and the checks that compare it with autodiff. Nothing here does I/O."""
