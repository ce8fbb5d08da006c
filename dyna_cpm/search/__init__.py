"""Algorithms that run inside a model."""
