"""Networks that were written elsewhere, in Flax, Equinox or plain JAX, as layers of ours."""
