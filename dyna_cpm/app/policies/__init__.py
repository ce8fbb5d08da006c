"""A run's policy, as `load_policy` gives it to a program of the user's."""
