"""`study`: a comparison over many seeds, with its figure."""

import importlib

from dyna_cpm.app.config import Config, Request
from dyna_cpm.app.jax_setup import command, prepare_jax
from dyna_cpm.app.studies import OF_THE_PAPER, ON_LOGS, OWN_DISCOUNT, STUDIES, WITHOUT_AGENTS
from dyna_cpm.app.studies.suite_tasks import find_tasks
from dyna_cpm.core.errors import UserError, require, suggest
from dyna_cpm.core.settings import Experiment, LogExperiment
from dyna_cpm.core.storage import PathLike, new_folder
from dyna_cpm.reporting.summary import Summary

FIXED = (
    "env",
    "behavior",
    "epsilon",
    "backdoor",
    "preset",
    "sweep",
    "planner",
    "bonus",
    "options",
    "init",
    "evaluate_every",
)
"""What a study varies or fixes itself."""


@command
def study(
    name: str,
    *,
    steps: int | None = None,
    discount: float | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    tasks: str | None = None,
    paper_size: bool = False,
    config: Config = None,
    out: PathLike | None = None,
) -> Summary:
    """A comparison over many seeds, with its figure.

    Args:
        name: Which study; --list names them.
        steps: Environment steps for each agent, where the study trains any.
        discount: Default: the environment's own.
        seed: The first seed. Default: 0.
        seeds: How many seeds, random behaviors, random MDPs or logs.
        tasks: For the suite: some of its tasks, or tuned or held-out. Default: all.
        paper_size: Run a study of the paper at the paper's size, which may need a GPU.
        config: A TOML file of settings for the study's agents. Flags win over it.
        out: The folder to write. Default: a new one under runs/.
    """
    if name not in STUDIES:
        raise UserError(f"Unknown study '{name}'. {suggest(name, STUDIES)}")
    request = Request.read(
        config,
        LogExperiment if name in ON_LOGS else Experiment,
        steps=steps,
        discount=discount,
        seed=seed,
        seeds=seeds,
    )
    request.refuse(FIXED, "is set by the study itself")
    if name in ON_LOGS or name in WITHOUT_AGENTS:
        request.refuse(["steps"], f"has no meaning for the study '{name}'")
    if name in OWN_DISCOUNT:
        request.refuse(["discount"], f"is each problem's own in the study '{name}'")
    if paper_size and name not in OF_THE_PAPER:
        raise UserError(f"'{name}' is not a study of the paper. Leave --paper-size out.")
    if name == "online":
        require("pgx", "minatar", "The study 'online'")
    if name == "logs":
        require("gymnasium", "all", "The study 'logs'")
        require("icu_sepsis", "all", "The study 'logs'")
    if tasks is not None and name != "suite":
        raise UserError(f"--tasks is for the study 'suite', not '{name}'. Leave it out.")
    chosen = [find_tasks(tasks)] if name == "suite" else []
    folder = new_folder(out, f"study-{name}")
    prepare_jax()
    module = importlib.import_module(f"dyna_cpm.app.studies.{name.replace('-', '_')}")
    if paper_size:
        request = request.under(getattr(module, "PAPER", {}))
    return module.run(request, folder, *chosen)
