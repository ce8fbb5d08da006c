"""What an agent needs to know about an environment."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EnvSpec:
    """Shapes and limits of a discrete-action environment."""

    num_actions: int
    time_limit: int
    """Steps after which an episode is cut. A cut is not an ending."""
    observation_shape: tuple[int, ...] = ()
    num_states: int | None = None
    """Set when the observation is the index of the full state."""
    categories: tuple[int, ...] = ()
    """A vector's first entries are the codes of categories, with this many values each."""

    @property
    def is_grid(self) -> bool:
        return len(self.observation_shape) == 3

    def describe(self) -> str:
        """The parts that an agent's networks depend on, in words."""
        if self.num_states is not None:
            return f"{self.num_states} states and {self.num_actions} actions"
        return f"observations of shape {self.observation_shape} and {self.num_actions} actions"
