"""Playing a policy on the device or the host, storing its experience, and fitting to it."""
