"""Where experience comes from, and how it is stored."""
