"""Resolves an experiment: defaults, a caller's changes, the preset, a config file, then flags."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from pydantic import ValidationError

from dyna_cpm.core.errors import UserError, suggest
from dyna_cpm.core.presets import (
    LOG,
    OVER_OPTIONS,
    PRESETS,
    WHOLE_PICTURES,
    WITH_BONUS,
    WITH_FRAMES,
    Changes,
    defaults_for,
    merge,
    warm_start,
    within_bytes,
)
from dyna_cpm.core.settings import MAX_AGENTS, Experiment, LogExperiment
from dyna_cpm.core.storage import PathLike
from dyna_cpm.envs.entry import EnvEntry

if TYPE_CHECKING:
    from dyna_cpm.data.log import Log

Config = PathLike | Changes | None
"""A TOML file, or its content as nested mappings."""


@dataclass(frozen=True)
class Request:
    """The settings that the user gave, and where each came from."""

    file: Changes
    file_name: str
    flags: Changes
    kind: type[Experiment]

    @classmethod
    def read(
        cls, config: Config, kind: type[Experiment] = Experiment, /, **flags: Any
    ) -> "Request":
        given = {name: value for name, value in flags.items() if value is not None}
        if config is None or isinstance(config, Mapping):
            request = cls(config or {}, "config", given, kind)
        else:
            request = cls(_read_toml(Path(config).expanduser()), str(config), given, kind)
        request.over({"env": ""})
        return request

    @property
    def changes(self) -> dict[str, Any]:
        return merge(self.file, self.flags)

    def under(self, implied: Changes) -> "Request":
        """With what a switch implies, wherever the config file does not say otherwise."""
        return replace(self, file=merge(implied, self.file))

    def over(self, *below: Changes) -> Experiment:
        """The checked experiment that results from laying this request over `below`."""
        try:
            return self.kind.model_validate(merge(*below, self.changes))
        except ValidationError as error:
            raise UserError(self._explain(error.errors()[0])) from None

    def resolve(self, env: EnvEntry, *below: Changes) -> Experiment:
        asked = self.over({"env": ""}, *below)
        steps = asked.steps if "steps" in asked.model_fields_set else None
        defaults = defaults_for(env.spec, asked.behavior is not None, env.copies, steps)
        own = {"env": "", "discount": env.discount}
        extras = (
            (asked.frames.steps, WITH_FRAMES),
            (asked.options, OVER_OPTIONS),
            (asked.bonus, WITH_BONUS),
        )
        implied = merge(defaults, own, env.defaults, *(x for wanted, x in extras if wanted))
        if self.over(implied, *below).needs_whole_pictures:
            implied = merge(implied, WHOLE_PICTURES)
        experiment = self.over(implied, *below, PRESETS[asked.preset])
        experiment = self.over(experiment.model_dump(), within_bytes(env.spec, experiment))
        if experiment.network.large_pictures and experiment.needs_whole_pictures:
            raise UserError(
                "network.large_pictures shrinks the pictures, which an encoder of your own, a "
                "frame model or this backdoor needs whole. Set it to false, and leave --init out."
            )
        if experiment.init:
            experiment = self.over(experiment.model_dump(), warm_start(experiment))
        if experiment.epsilon is not None and experiment.behavior is None:
            raise UserError(
                f"{self.place('epsilon')} sets the exploration of a --behavior, and none is given. "
                "For the agent's own, set acting.epsilon_end in a --config file."
            )
        if experiment.agents > MAX_AGENTS:
            raise UserError(
                f"{self.place('sweep')} asks for {experiment.agents:,} agents, and the limit is "
                f"{MAX_AGENTS:,}. Try fewer values or seeds."
            )
        if not (experiment.loss.real or experiment.simulation.depth):
            raise UserError(
                f"{self.file_name}: with simulation.depth 0 and loss.real 0 nothing is learned. "
                "Use the preset 'no-simulation'."
            )
        if experiment.planner is None:
            self.refuse(
                ["depth", "simulations"],
                "is for a --planner, and none is given (Dyna's own is simulation.depth)",
            )
        elif experiment.behavior is not None:
            self.refuse(["planner"], "would be the behavior, and a --behavior is given")
        if experiment.behavior or experiment.planner or experiment.options:
            self.refuse(["bonus"], "goes with none of --behavior, --planner and --options")
        if env.mdp is None:
            self.refuse(["bonus"], f"counts the states of a tabular MDP, and {env.name} is not one")
        if experiment.frames.steps and not (env.spec.is_grid and experiment.simulation.depth):
            raise UserError(
                "A frame model needs pictures to draw and a simulation.depth above 0. Leave "
                "--frames and frames.steps out."
            )
        return experiment.model_copy(update={"env": env.name})

    def resolve_for(self, log: "Log", given: Changes) -> LogExperiment:
        """`given` holds the log's name as `env`, and the default discount."""
        from dyna_cpm.ope.improvement import settled

        return settled(cast(LogExperiment, self.over(LOG, given)), log, self.changes.get("seeds"))

    def refuse(self, keys: Iterable[str], reason: str) -> None:
        """For settings that would have no effect."""
        for key in keys:
            if self.changes.get(key) is not None:
                raise UserError(f"{self.place(key)} {reason}. Leave it out.")

    def place(self, key: str) -> str:
        return f"--{key}" if key in self.flags else f"{self.file_name}: {key}"

    def _explain(self, error: Any) -> str:
        *parents, last = map(str, error["loc"])
        place = self.place(".".join([*parents, last]))
        if error["loc"][0] == "sweep":
            return (
                f"{self.place('sweep')}: {error['msg'].removeprefix('Value error, ')}. It takes "
                "lists of values for settings under loss and optimizer."
            )
        if error["type"] == "model_type":
            return f"{place} must be a table, such as [{last}]."
        if error["type"] != "extra_forbidden":
            cause = error["msg"].removeprefix("Value error, ")
            stop = "" if cause.endswith((".", "?")) else "."
            return f"{place} is {error['input']!r}: {cause[0].lower()}{cause[1:]}{stop}"
        known = dict(flatten(self.kind(env="").model_dump()))
        name = next(
            (key for key in known if key.rpartition(".")[2] == last), ".".join(error["loc"])
        )
        return f"{place} is not a setting. {suggest(name, [*known, *self.kind.model_fields])}"


def read_sweep(sweep: str | Changes | None) -> Changes | None:
    """From "loss.policy=0.1,0.2 optimizer.warmup=20,200", or a mapping with such keys."""
    if isinstance(sweep, str):
        before, *pieces = re.split(r"([\w.]+)\s*=", sweep)
        try:
            lists = [[float(x) for x in re.findall(r"[^\s,;]+", text)] for text in pieces[1::2]]
        except ValueError:
            lists = []
        if before.strip() or not lists:
            raise UserError(f"--sweep is '{sweep}'. Write it as in loss.policy=0.1,0.2.")
        whole = ([int(x) if x.is_integer() else x for x in values] for values in lists)
        sweep = dict(zip(pieces[::2], whole, strict=True))
    if sweep is None:
        return None
    named = ((name.partition("."), np.ravel(values).tolist()) for name, values in flatten(sweep))
    return merge(*({section: {key: values}} for (section, _, key), values in named))


def flatten(table: Changes, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of nested mappings, under dotted names."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"--config: there is no file at '{path}'. Check the path.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
