"""Users' logs: reading, checking and writing them. Nothing here needs JAX."""
