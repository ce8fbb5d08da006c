"""The networks that are fitted to a log, and the policy that is learned inside them."""
