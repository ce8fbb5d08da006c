"""The T-maze's options."""

from typing import Annotated

from pydantic import Field

from dyna_cpm.core.settings import Fraction
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.envs.builtin.env_options import EnvOptions

FORWARD, LEFT, RIGHT = range(3)
FOOD_COLOUR = (20, 245, 20)


class MazeOptions(EnvOptions):
    size: Annotated[int, Field(ge=12, le=256)] = 32
    food_level: Fraction = 0.0
    """The chance that an episode is in the open room with three blocks of food."""

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(3, 30, (self.size, self.size, 3))
