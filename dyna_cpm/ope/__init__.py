"""From a log to a policy and an honest value."""
