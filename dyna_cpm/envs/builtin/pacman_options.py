"""MiniPacman's options, named and set as in the paper's table 4."""

from typing import Annotated, Literal

from pydantic import Field

from dyna_cpm.core.settings import Fraction
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.envs.builtin.env_options import EnvOptions
from dyna_cpm.envs.builtin.pacman_maze import CELLS, WALLS

Mode = Literal["regular", "avoid", "hunt", "ambush", "rush"]
REWARDS: dict[Mode, tuple[float, ...]] = {
    "regular": (0, 1, 2, 5, 0),
    "avoid": (0.1, -0.1, -5, -10, -20),
    "hunt": (0, 0, 1, 10, -20),
    "ambush": (0, -0.1, 0, 10, -20),
    "rush": (0, -0.1, 10, 0, 0),
}
"""For a step, food, a pill, a ghost eaten and a death."""


class PacmanOptions(EnvOptions):
    frame_cap: Annotated[int, Field(ge=1, le=100_000)] = 3000
    mode: Mode = "regular"
    npills: Annotated[int, Field(ge=1, le=CELLS)] = 2
    nghosts: Annotated[int, Field(ge=1, le=CELLS)] = 2
    ghost_speed_init: Fraction = 0.5
    ghost_speed_increase: Fraction = 0.0

    @property
    def max_ghosts(self) -> int:
        """A ghost joins every second level, and clearing the food takes a step for each cell."""
        return self.nghosts + self.frame_cap // CELLS // 2

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(5, self.frame_cap, (*WALLS.shape, 3))
