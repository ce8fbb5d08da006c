"""Environments. Naming and checking one needs no JAX; only running it does."""
