"""For logs whose observations repeat and hold all that matters: a model made by counting."""
