"""The losses and the update."""
