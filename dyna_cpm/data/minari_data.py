"""A Minari data set as columns."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from dyna_cpm.core.errors import UserError, require
from dyna_cpm.data.schema import flatten

MINARI_ID = r"([\w-]+/)*[\w-]+-v\d+"


def find_minari(name: str) -> Path | None:
    """The data of the set that a folder or an id names. Nothing is downloaded."""
    folder = Path(name).expanduser()
    if not folder.exists() and re.fullmatch(MINARI_ID, name):
        require("minari", "minari", "A Minari id")
        from minari.storage import get_dataset_path

        if not (folder := get_dataset_path(name)).exists():
            raise UserError(
                f"there is no such file or Minari data set. Try: minari download {name}"
            )
    return next((x for x in (folder / "data", folder) if (x / "metadata.json").is_file()), None)


def minari_columns(data: Path) -> dict[str, np.ndarray]:
    require("minari", "minari", "A Minari data set")
    import gymnasium
    import minari

    try:
        # Without the spaces Minari would build the environment, and so import what the file names.
        if not {"observation_space", "action_space"} <= set(
            json.loads((data / "metadata.json").read_bytes())
        ):
            raise ValueError("its metadata lacks the observation or the action space")
        dataset = minari.MinariDataset(data)
        episodes = list(dataset.iterate_episodes())
    except (ValueError, KeyError, ImportError, OSError, AssertionError) as error:
        raise UserError(f"Minari cannot read this data set ({error}).") from None
    if not isinstance(dataset.action_space, gymnasium.spaces.Discrete):
        raise UserError(
            f"the action space is {dataset.action_space}, and only Discrete is supported."
        )

    def spaces(space: Any) -> Any:
        if isinstance(space, gymnasium.spaces.Tuple):
            return tuple(map(spaces, space))
        is_dict = isinstance(space, gymnasium.spaces.Dict)
        return {key: spaces(part) for key, part in space.items()} if is_dict else space

    kinds = flatten(spaces(dataset.observation_space), "obs")
    columns = defaultdict(list)
    for number, episode in enumerate(episodes):
        # There is one more observation and info than actions, and action t's info is at t + 1.
        if not len(episode.actions):
            continue
        terminated = bool(episode.terminations[-1])
        rows = len(episode.actions) + (not terminated)
        following = {
            "action": episode.actions,
            "reward": episode.rewards,
            "terminated": episode.terminations,
        } | {
            key: episode.infos[key][-len(episode.actions) :]
            for key in episode.infos or {}
            if key in ("intended_action", "propensity") or key.startswith("prob_")
        }
        for name, values in following.items():
            columns[name].append(np.pad(values, (0, int(not terminated))))
        for name, values in flatten(episode.observations, "obs").items():
            if len(values) <= len(episode.actions):
                raise UserError(
                    f"episode {episode.id} has {len(values)} observations for "
                    f"{len(episode.actions)} actions. It needs one more, from before the first."
                )
            is_index = isinstance(kinds[name], gymnasium.spaces.Discrete)
            columns[name].append(
                np.char.add("s", values[:rows].astype(str)) if is_index else values[:rows]
            )
        if "action_mask" in (episode.infos or {}):
            for index, allowed in enumerate(episode.infos["action_mask"][:rows].T):
                columns[f"available_{dataset.action_space.start + index}"].append(allowed)
        columns["episode"].append(np.full(rows, number))
    return {name: np.concatenate(parts) for name, parts in columns.items()}
