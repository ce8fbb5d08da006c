"""The agent's networks: the only code that imports Haiku."""
