"""One module per command. Each checks its input first and imports JAX only then."""
