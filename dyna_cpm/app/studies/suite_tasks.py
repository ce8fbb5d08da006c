"""The tasks of `study suite`. Defaults may be tuned on those that are not held out."""

from typing import NamedTuple

from dyna_cpm.core.errors import UserError, require, suggest


class Task(NamedTuple):
    env: str
    package: str
    """The module that it needs."""
    steps: int
    goal: float
    is_held_out: bool = False


def _popgym(name: str, *rest: int | float | bool) -> Task:
    return Task._make((f"gymnasium:popgym:popgym-{name}-v0", "popgym", *rest))


def _minigrid(name: str, *rest: int | float | bool) -> Task:
    return Task._make((f"gymnasium:minigrid:MiniGrid-{name}-v0", "minigrid", *rest))


def _minatar(name: str, *rest: int | float | bool) -> Task:
    return Task._make((f"gymnax:{name}-MinAtar", "gymnax", *rest))


TUNED, HELD_OUT, MILLION = False, True, 1_000_000
TASKS = {
    "repeat-previous": _popgym("RepeatPreviousEasy", 300_000, 0.9, TUNED),
    "noisy-cartpole": _popgym("NoisyPositionOnlyCartPoleEasy", MILLION, 0.995, TUNED),
    "bandit": _popgym("MultiarmedBanditEasy", MILLION, 0.63, TUNED),
    "repeat-first": _popgym("RepeatFirstEasy", 300_000, 0.9, HELD_OUT),
    "repeat-previous-medium": _popgym("RepeatPreviousMedium", MILLION, 0.79, HELD_OUT),
    "count-recall": _popgym("CountRecallEasy", MILLION, 0.51, HELD_OUT),
    "door-key-5": _minigrid("DoorKey-5x5", 100_000, 0.9, TUNED),
    "door-key-8": _minigrid("DoorKey-8x8", MILLION, 0.85, TUNED),
    "memory-7": _minigrid("MemoryS7", MILLION, 0.85, HELD_OUT),
    "cartpole": Task("gymnasium:CartPole-v1", "gymnasium", 100_000, 475),
    "mountain-car": Task("gymnasium:MountainCar-v0", "gymnasium", 100_000, -110),
    "lunar-lander": Task("gymnasium:LunarLander-v3", "Box2D", 300_000, 250),
    "inventory": Task("dyna_cpm.app.studies.inventory:Inventory", "jax", 100_000, -917.6),
    "acrobot": Task("gymnasium:Acrobot-v1", "gymnasium", 100_000, -78, HELD_OUT),
    "breakout": _minatar("Breakout", MILLION, 99.5, TUNED),
    "space-invaders": _minatar("SpaceInvaders", MILLION, 188.9, TUNED),
    "asterix": _minatar("Asterix", MILLION, 50.0, TUNED),
    "freeway": _minatar("Freeway", MILLION, 71.3, HELD_OUT),
    "craftax": Task("craftax:Craftax-Classic-Symbolic-v1", "craftax", MILLION, 12.2),
    "pong": Task("gymnasium:ale_py:ALE/Pong-v5", "ale_py", MILLION, 0.0, HELD_OUT),
}
GROUPS = {
    "tuned": [name for name, task in TASKS.items() if not task.is_held_out],
    "held-out": [name for name, task in TASKS.items() if task.is_held_out],
}


def find_tasks(names: str | None) -> dict[str, Task]:
    """From names and groups with commas between them; by default, all."""
    found = {}
    for given in (x.strip() for x in names.split(",")) if names else TASKS:
        if given not in TASKS | GROUPS:
            raise UserError(f"--tasks: '{given}' is unknown. {suggest(given, [*TASKS, *GROUPS])}")
        found |= {name: TASKS[name] for name in GROUPS.get(given, [given])}
    for name, task in found.items():
        require(task.package, "suite", f"The task '{name}'")
    return found
