"""Exact values of tabular MDPs, in float64 and without JAX."""
