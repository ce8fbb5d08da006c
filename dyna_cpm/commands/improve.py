"""`improve`: a better policy from a log alone, and what it is worth."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dyna_cpm.commands.on_log import read_for_values, users_models
from dyna_cpm.commands.trial import Trial
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.envs.entry import DEFAULT_DISCOUNT, EnvEntry
from dyna_cpm.logs.layout import Layout, Names, Renames
from dyna_cpm.settings import LogExperiment, Preset
from dyna_cpm.storage import PathLike, check_vacant, new_folder
from dyna_cpm.training.experiment import Config, Request
from dyna_cpm.training.run_folder import RunFolder

if TYPE_CHECKING:
    from dyna_cpm.ope.improvement import Improved
    from dyna_cpm.ope.summaries import LogValue

ONLINE_ONLY = (
    *("env", "steps", "behavior", "epsilon", "acting", "sweep", "replay", "simulation", "loss"),
    *("planner", "depth", "simulations", "options", "bonus", "frames"),
)
BACKDOORS = ("intended-action", "probabilities", "none")
PRESETS = ("default", "one-step")


def improve(
    log: PathLike,
    *,
    assist: bool = False,
    env: Any = None,
    discount: float | None = None,
    backdoor: str | None = None,
    preset: Preset | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    config: Config = None,
    reward_model: Any = None,
    logger_model: Any = None,
    columns: Renames = None,
    observations: Names = None,
    categories: Names = None,
    decimal: str | None = None,
    out: PathLike | None = None,
) -> "LogValue":
    """Learn a better policy from a log alone, and say what it is worth.

    Args:
        log: A CSV, Parquet or NPZ file, or the folder of a Minari data set.
        assist: Learn a policy that sees the intended action, and keeps or overrides it.
        env: An environment in which to check the answer. Nothing is learned from it.
        discount: Default: that environment's own, else 0.99.
        backdoor: none learns with the non-causal model. Default: the best that the log allows.
        preset: one-step learns with a model that has no memory, as a baseline.
        seed: Seeds the folds and the networks. Default: 0.
        seeds: How many folds, each held out from one policy. Default: 3 or 5.
        config: A TOML file of settings. Flags win over it.
        reward_model: For one-step logs, your own regressor, as module:name. It serves the value.
        logger_model: The same for a classifier of the logger's actions.
        columns: The log's own column names, as in action=choice,reward=profit,prob_=p_.
        observations: The columns seen before acting. Default: those that begin with obs_.
        categories: Observation columns whose numbers are labels, not quantities.
        decimal: The log's decimal mark, where the file leaves it in doubt.
        out: The folder to write. Default: a new one under runs/.
    """
    flags = {
        "discount": discount,
        "backdoor": backdoor,
        "preset": preset,
        "seed": seed,
        "seeds": seeds,
    }
    request = Request.read(config, LogExperiment, **flags)
    request.refuse(ONLINE_ONLY, "has no meaning for a log")
    check_vacant(out)
    entry = None if env is None else find_env(env)
    given = {
        "env": str(Path(log).expanduser().resolve()),
        "discount": entry.discount if entry else DEFAULT_DISCOUNT,
    }
    asked = request.over(given)
    for key, allowed in [("backdoor", BACKDOORS[: 1 if assist else None]), ("preset", PRESETS)]:
        if getattr(asked, key) not in allowed:
            request.refuse([key], f"can only be {' or '.join(allowed)} here")
    users = users_models(reward_model, logger_model)
    layout = Layout.of(columns, observations, categories, decimal)
    data = read_for_values(log, layout, asked.discount)

    from dyna_cpm.ope.assist import assisting
    from dyna_cpm.ope.env_terms import check_fits

    data = assisting(data) if assist else data
    users.check(data)
    if entry:
        check_fits(data.schema, entry.spec)

    from rich.console import Console

    from dyna_cpm.ope.improvement import improve_on, resolve
    from dyna_cpm.ope.policy_file import save_ensemble

    experiment = resolve(request, data, given)
    run = RunFolder(new_folder(out, f"improve-{Path(log).stem}"))
    print(f"Learning in {run.path}", file=sys.stderr)
    with run.locked(), Console(stderr=True).status("Fitting, learning and valuing"):
        # Nothing is written until there is a policy, so a run that is stopped leaves no obstacle.
        improved = improve_on(data, experiment, users)
        run.write_experiment(experiment)
        save_ensemble(improved.ensemble, run)
        return _report(run, experiment, improved, entry)


def _report(
    run: RunFolder, experiment: LogExperiment, improved: "Improved", env: EnvEntry | None
) -> "LogValue":
    from dyna_cpm.evaluation.estimates import Estimate
    from dyna_cpm.evaluation.report import publish
    from dyna_cpm.ope import exhibits
    from dyna_cpm.ope.diagnostics import value_deciles
    from dyna_cpm.ope.engine import Evaluated
    from dyna_cpm.ope.summaries import LogValue

    engine, members, discount = improved.engine, improved.ensemble.members, experiment.discount
    log, valuation = engine.logger.log, improved.valuation
    claims = {name: Estimate.of(x) for name, x in engine.comparisons(members).items()}
    real_value = None
    if env is not None:
        trial = Trial(run, experiment, env, discount, experiment.seed, experiment.seeds)
        real_value = trial.perform(run.path)[0].real_value
    notes = [_about_the_copy(improved)] if improved.is_copy else []
    summary = LogValue.of(
        run.path, engine, valuation, improved.behavior, discount, notes, real_value, **claims
    )
    if experiment.backdoor == "none":
        summary = replace(summary, backdoor="none")

    policies = [Evaluated.of(member, log) for member in members]
    deciles = value_deciles(engine, policies, valuation, discount)
    figures = [exhibits.estimates(summary), exhibits.calibration(deciles)]
    tables = [*exhibits.coverage(log), exhibits.departures(log, policies)]
    publish(summary, f"A policy from {Path(experiment.env).name}", figures, tables)
    return summary


def _about_the_copy(improved: "Improved") -> str:
    engine = improved.engine
    if engine.logger.log.schema.assists:
        return "The saved policy keeps every proposal."
    if engine.shows_hidden_cause() or not engine.is_sound:
        return (
            "The saved policy imitates the logger as far as the observations allow. It lacks what "
            "only the logger saw, so it is no substitute: keep the logger."
        )
    return "The saved policy is a copy of the logged behavior."
