"""The first-person T-maze of the paper's section 5.3, and its simple food level.

    #######   The agent starts at S, facing up, and moves by cells and quarter turns. The food is
    #L...R#   at L or at R. It comes into view at *, two steps before the turn.
    #..*..#
    ###.###   The food level is the same room without the two blocks that form the corridor.
    ###.###
    ###S###
    #######

Places are (x, y), with y down the page.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Outcome
from dyna_cpm.envs.builtin.maze_options import FOOD_COLOUR, FORWARD, LEFT, RIGHT, MazeOptions
from dyna_cpm.envs.builtin.ray_casting import Boxes, render

START, ARMS, ROOM = np.array([3, 5]), np.array([[1, 1], [5, 1]]), 5
HEADINGS = np.array([[0, -1], [1, 0], [0, 1], [-1, 0]])
WALLS = np.array(
    [[0, 0, 7, 1], [0, 6, 7, 7], [0, 0, 1, 7], [6, 0, 7, 7], [1, 3, 3, 6], [4, 3, 6, 6]], np.float32
).reshape(-1, 2, 2)
"""Opposite corners. The last two are the blocks."""
FOODS, FOOD_MARGIN, FOOD_HEIGHT = 3, 0.1, 0.75
EYE_BEHIND = 0.45
"""The eye is at the back of its cell, from where it sees into both arms."""
DARKEST, BRIGHTEST = np.array([60, 25, 60]), np.array([255, 115, 255])
"""No wall is green."""


class MazeState(NamedTuple):
    place: Int[Array, "2"]
    heading: Int[Array, ""]
    standing: Bool[Array, "walls"]
    food: Int[Array, "foods 2"]
    uneaten: Bool[Array, "foods"]
    colours: Float[Array, "2 3"]
    """Of the walls that face across the page, and of those that face along it."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TMaze:
    options: MazeOptions = field(metadata={"static": True})

    @property
    def spec(self) -> EnvSpec:
        return self.options.spec

    def reset(self, key: PRNGKeyArray) -> tuple[MazeState, UInt8[Array, "size size 3"]]:
        draws = jax.random.uniform(key, (8 + FOODS,))
        in_room, arm = draws[0] < self.options.food_level, jnp.asarray(ARMS)[(draws[1] < 0.5) * 1]
        # Each block of food has a row of its own, ahead of the start.
        scattered = jnp.stack([(draws[8:] * ROOM).astype(jnp.int32), jnp.arange(FOODS)], -1) + 1
        state = MazeState(
            place=jnp.asarray(START, jnp.int32),
            heading=jnp.zeros((), jnp.int32),
            standing=(jnp.arange(len(WALLS)) < 4) | ~in_room,
            food=jnp.where(in_room, scattered, arm),
            uneaten=(jnp.arange(FOODS) == 0) | in_room,
            colours=draws[2:8].reshape(2, 3) * (BRIGHTEST - DARKEST) + DARKEST,
        )
        return state, self.frame(state)

    def step(
        self, state: MazeState, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[MazeState, Outcome]:
        ahead = state.place + jnp.asarray(HEADINGS)[state.heading]
        is_wall = jnp.all((WALLS[:, 0] <= ahead) & (ahead < WALLS[:, 1]), -1) & state.standing
        place = jnp.where((action == FORWARD) & ~is_wall.any(), ahead, state.place)
        heading = (state.heading + (action == RIGHT) + 3 * (action == LEFT)) % 4
        eaten = state.uneaten & jnp.all(state.food == place, -1)
        state = state._replace(place=place, heading=heading, uneaten=state.uneaten & ~eaten)
        return state, Outcome(self.frame(state), eaten.sum(dtype=float), ~state.uneaten.any())

    def frame(self, state: MazeState) -> UInt8[Array, "size size 3"]:
        facing = jnp.asarray(HEADINGS, float)[state.heading]
        blocks = state.food[:, None] + np.array([[FOOD_MARGIN], [1 - FOOD_MARGIN]], np.float32)
        walls = Boxes(jnp.asarray(WALLS), state.standing, 1.0, state.colours, fades=True)
        colours = jnp.array([FOOD_COLOUR, FOOD_COLOUR], float)
        food = Boxes(blocks, state.uneaten, FOOD_HEIGHT, colours, fades=False)
        eye = state.place + 0.5 - EYE_BEHIND * facing
        return render(eye, facing, [walls, food], self.options.size)
