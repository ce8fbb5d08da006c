"""MiniPacman in JAX, by the rules of Racanière's 2017 PillEater."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from dyna_cpm.core.sampling import choose
from dyna_cpm.core.spec import EnvSpec
from dyna_cpm.core.types import Outcome
from dyna_cpm.envs.builtin import pacman_maze as maze
from dyna_cpm.envs.builtin.pacman_options import REWARDS, PacmanOptions

PILL_DURATION = 20
GHOST_RANDOMNESS = 0.05
AVOID_STEPS = 128
GONE = -2
"""The cell of an eaten pill or of an absent ghost."""


class Level(NamedTuple):
    number: Int[Array, ""]
    timer: Int[Array, ""]
    power: Int[Array, ""]
    pacman: Int[Array, ""]
    food: Bool[Array, "cells"]
    pills: Int[Array, "pills"]
    ghosts: Int[Array, "ghosts"]
    headings: Int[Array, "ghosts"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class MiniPacman:
    options: PacmanOptions

    @property
    def spec(self) -> EnvSpec:
        return self.options.spec

    def reset(self, key: PRNGKeyArray) -> tuple[Level, Float[Array, "15 19 3"]]:
        level = self._new_level(jnp.ones((), jnp.int32), jax.random.uniform(key, (self._draws,)))
        return level, _frame(level)

    def step(
        self, state: Level, action: Int[Array, ""], key: PRNGKeyArray
    ) -> tuple[Level, Outcome]:
        mode, slots = self.options.mode, self.options.max_ghosts
        draws = jax.random.uniform(key, (self._draws + 3 * slots,))
        upcoming = self._new_level(state.number + 1, draws[: self._draws])

        def finish(level: Level, modes: tuple[str, ...], done: Array) -> Level:
            if mode not in modes:
                return level
            return jax.tree.map(lambda new, old: jnp.where(done, new, old), upcoming, level)

        moved = jnp.asarray(maze.NEIGHBOURS)[state.pacman, action - 1]
        pacman = jnp.where(action == 0, state.pacman, moved)
        food = state.food & (np.arange(maze.CELLS) != pacman)
        level = state._replace(
            timer=state.timer + 1, power=jnp.maximum(state.power - 1, 0), pacman=pacman, food=food
        )
        level = finish(level, ("regular", "avoid"), ~food.any())

        pill = _first(level.pills == level.pacman)
        level = level._replace(
            pills=jnp.where(pill, GONE, level.pills),
            power=jnp.where(pill.any(), PILL_DURATION, level.power),
        )
        level = finish(level, ("rush",), pill.any() & (level.pills == GONE).all())

        level, eaten, deaths = self._ghosts_turn(level, draws[self._draws :].reshape(slots, 3))
        level = finish(level, ("hunt", "ambush"), eaten & (level.ghosts == GONE).all())

        events = 1, state.food[pacman], pill.any(), eaten, deaths
        reward = jnp.dot(jnp.array(events, jnp.float32), np.array(REWARDS[mode], np.float32))
        outcome = Outcome(_frame(level), reward, deaths > 0)
        return finish(level, ("avoid",), level.timer == AVOID_STEPS), outcome

    @property
    def _draws(self) -> int:
        return 1 + self.options.npills + 2 * self.options.max_ghosts

    def _new_level(self, number: Int[Array, ""], draws: Float[Array, "draws"]) -> Level:
        def below(count: Array | int, draws: Array) -> Array:
            return (draws * count).astype(jnp.int32)

        anywhere, for_ghosts = jnp.split(draws, [1 + self.options.npills])
        cells, (spawns, headings) = below(maze.CELLS, anywhere), for_ghosts.reshape(2, -1)
        far = below(jnp.asarray(maze.FAR_COUNTS)[cells[0]], spawns)
        present = np.arange(len(far)) < self.options.nghosts + (number - 1) // 2
        ghosts = jnp.where(present, jnp.asarray(maze.FAR_CELLS)[cells[0], far], GONE)
        zero, food = jnp.zeros((), jnp.int32), jnp.ones(maze.CELLS, bool)
        return Level(number, zero, zero, cells[0], food, cells[1:], ghosts, below(4, headings))

    def _ghosts_turn(
        self, level: Level, draws: Float[Array, "ghosts 3"]
    ) -> tuple[Level, Bool[Array, ""], Int[Array, ""]]:
        """The level afterwards, whether a ghost was eaten, and how many ghosts killed Pac-Man."""
        options, scared = self.options, level.power > 0
        speed = options.ghost_speed_init + options.ghost_speed_increase * (level.number - 1)
        moves = (level.ghosts != GONE) & (draws[:, 0] < jnp.where(scared, speed / 2, speed))
        headings = jax.vmap(_heading, (0, 0, 0, None))(level.ghosts, level.headings, draws, level)
        arrivals = jnp.asarray(maze.NEIGHBOURS)[level.ghosts, headings]
        collides = (level.ghosts == level.pacman) | (moves & (arrivals == level.pacman))
        eaten = _first(collides) & scared
        # Eating a ghost ends the turn: those after it neither move nor collide.
        moves &= jnp.cumsum(eaten) == 0
        level = level._replace(
            ghosts=jnp.where(eaten, GONE, jnp.where(moves, arrivals, level.ghosts)),
            headings=jnp.where(moves, headings, level.headings),
        )
        return level, eaten.any(), jnp.sum(collides & ~scared)


def _heading(
    cell: Int[Array, ""], heading: Int[Array, ""], draws: Float[Array, "3"], level: Level
) -> Int[Array, ""]:
    exits, places = jnp.asarray(maze.EXITS)[cell], jnp.asarray(maze.PLACES)
    candidates = exits & (np.arange(4) != (heading + 2) % 4)
    in_corridor = jnp.where(exits[heading], heading, candidates.argmax())
    towards = jnp.sum(maze.HEADINGS * (places[level.pacman] - places[cell]), axis=-1)
    aimed = jnp.where(candidates, jnp.where(level.power > 0, -towards, towards), -jnp.inf).argmax()
    wanders = (level.power == 0) & (draws[1] < GHOST_RANDOMNESS)
    at_junction = jnp.where(wanders, choose(candidates.astype(jnp.float32), draws[2]), aimed)
    return jnp.where(exits.sum() == 2, in_corridor, at_junction).astype(jnp.int32)


def _first(mask: Bool[Array, "N"]) -> Bool[Array, "N"]:
    return mask & (jnp.cumsum(mask) == 1)


def _frame(level: Level) -> Float[Array, "15 19 3"]:
    """Each pixel's colour. Half red marks the pixel that a ghost faces."""
    walls, pixels = maze.WALLS.ravel(), np.flatnonzero(~maze.WALLS).astype(np.int32)

    def drawn(at: Array, cells: Array) -> Array:
        at = jnp.where(cells == GONE, len(walls), at)
        return jnp.zeros(len(walls), bool).at[at].set(True, mode="drop")

    pacman = maze.CELL_AT.ravel() == level.pacman
    pill, ghost = (drawn(jnp.asarray(pixels)[x], x) for x in (level.pills, level.ghosts))
    faced = drawn(jnp.asarray(maze.PIXEL_AHEAD)[level.ghosts, level.headings], level.ghosts)
    food = level.food[maze.CELL_AT.ravel()]
    red = jnp.where(ghost, 1.0, jnp.where(faced, 0.5, walls)) * ~pacman
    green = jnp.where(pacman, 1.0, jnp.where(ghost, level.power / PILL_DURATION, pill | walls))
    blue = (pill | food | walls) & ~ghost & ~pacman
    return jnp.stack([red, green, blue], -1, dtype=jnp.float32).reshape(*maze.WALLS.shape, 3)
