"""Tabular methods. The exact ones use float64 and no JAX; those that learn are compiled."""
