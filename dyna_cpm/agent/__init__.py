"""The networks, their losses, the update, and the policy that they make."""
