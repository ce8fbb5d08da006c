"""Types, protocols, specs and settings, which every other part shares."""
