"""`improve`: a better policy from a log alone, and what it is worth."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dyna_cpm.app.commands.in_env import Evaluation
from dyna_cpm.app.commands.on_log import read_for_values, users_models
from dyna_cpm.app.config import Config, Request
from dyna_cpm.app.jax_setup import command, find_env, prepare_jax
from dyna_cpm.app.runs.run_folder import RunFolder
from dyna_cpm.core.errors import UserError, check, printable
from dyna_cpm.core.settings import LogExperiment, LogSettings, Preset, RuleCount
from dyna_cpm.core.storage import PathLike, check_vacant, new_folder, unfinished
from dyna_cpm.data.layout import Layout, Names, Renames, Source, name_of_source
from dyna_cpm.envs.entry import DEFAULT_DISCOUNT, EnvEntry

if TYPE_CHECKING:
    from dyna_cpm.ope.improvement import Improved
    from dyna_cpm.ope.summaries import LogValue

ONLINE_ONLY = (
    "encoder",
    "init",
    "evaluate_every",
    *("env", "steps", "behavior", "epsilon", "acting", "sweep", "replay", "simulation", "loss"),
    *("planner", "depth", "simulations", "options", "bonus", "frames"),
)
BACKDOORS = ("intended-action", "probabilities", "none")
PRESETS = ("default", "one-step")


@command
def improve(
    log: Source,
    *,
    assist: bool = False,
    budget: str | Mapping[Any, float] | None = None,
    rules: int | None = None,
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
    last_row_ends: bool = False,
    drop_incomplete: bool = False,
    out: PathLike | None = None,
) -> "LogValue":
    """Learn a better policy from a log alone, and say what it is worth.

    Args:
        log: CSV, Parquet, xlsx, JSON lines, NPZ or a Minari data set. In Python, a DataFrame too.
        assist: Learn a policy that sees the intended action, and keeps or overrides it.
        budget: The most that an action may be used, as in call=0.2,visit=5%.
        rules: Learn a policy of at most this many readable rules.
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
        observations: The columns seen before acting, or patterns such as x_*. Default: obs_*.
        categories: Observation columns whose numbers are labels, not quantities.
        decimal: The log's decimal mark, where the file leaves it in doubt.
        last_row_ends: Every episode really ended at its last row.
        drop_incomplete: Leave out the rows that lack an action or a reward.
        out: The folder to write. Default: a new one under runs/.
    """
    flags = {
        "discount": discount,
        "backdoor": backdoor,
        "preset": preset,
        "seed": seed,
        "seeds": seeds,
        "log": _constraints(budget, rules),
    }
    request = Request.read(config, LogExperiment, **flags)
    request.refuse(ONLINE_ONLY, "has no meaning for a log")
    check_vacant(out, redoes=True)
    entry = None if env is None else find_env(env)
    name = name_of_source(log)
    given = {
        "env": str(path.resolve()) if (path := Path(name).expanduser()).exists() else name,
        "discount": entry.discount if entry else DEFAULT_DISCOUNT,
    }
    asked = request.over(given)
    for key, allowed in [("backdoor", BACKDOORS[: 1 if assist else None]), ("preset", PRESETS)]:
        if getattr(asked, key) not in allowed:
            request.refuse([key], f"can only be {' or '.join(allowed)} here")
    users = users_models(reward_model, logger_model)
    layout = Layout.of(columns, observations, categories, decimal, last_row_ends, drop_incomplete)
    data = read_for_values(log, layout, asked.discount)

    from dyna_cpm.data.env_terms import check_fits
    from dyna_cpm.ope.assist import assisting

    data = assisting(data) if assist else data
    users.check(data)
    if entry:
        check_fits(data.schema, entry.spec)

    from rich.console import Console

    from dyna_cpm.app.runs.policy_file import save_ensemble
    from dyna_cpm.ope.improvement import improve_on

    prepare_jax()
    experiment = request.resolve_for(data, given)
    run = RunFolder(new_folder(out, f"improve-{Path(name).stem}", redoes=True))
    print(printable(f"Learning in {run.path}"), file=sys.stderr)
    with run.locked(), Console(stderr=True).status("Fitting, learning and valuing"):
        improved = improve_on(data, experiment, users)
        with unfinished(run.path):
            run.write_experiment(experiment)
            save_ensemble(improved.ensemble, run)
            return _report(run, experiment, improved, entry)


def _constraints(budget: str | Mapping[Any, float] | None, rules: int | None) -> dict | None:
    check(RuleCount, rules, "--rules")
    if isinstance(budget, str):
        pairs = [pair.rpartition("=")[::2] for pair in budget.split(",")]
    else:
        pairs = list(budget.items()) if isinstance(budget, Mapping) else [("", budget)]
    shares = {}
    for action, share in [] if budget is None else pairs:
        text = str(share).strip()
        try:
            shares[str(action).strip()] = float(text.rstrip("% ")) / (100 if "%" in text else 1)
        except ValueError:
            shares[""] = -1
    if "" in shares or not all(0 <= share <= 1 for share in shares.values()):
        raise UserError("--budget needs an action and its share, as in call=0.2 or call=20%.")
    return {key: x for key, x in [("budget", shares), ("rules", rules)] if x} or None


def _report(
    run: RunFolder, experiment: LogExperiment, improved: "Improved", env: EnvEntry | None
) -> "LogValue":
    from dyna_cpm.ope import briefing, exhibits
    from dyna_cpm.ope.diagnostics import value_deciles
    from dyna_cpm.ope.engine import Evaluated
    from dyna_cpm.ope.summaries import LogValue
    from dyna_cpm.reporting.estimates import Estimate
    from dyna_cpm.reporting.report import publish

    engine, members, discount = improved.engine, improved.ensemble.members, experiment.discount
    log, valuation, behavior = engine.logger.log, improved.valuation, improved.behavior
    claims = {name: Estimate.of(x) for name, x in engine.comparisons(members).items()}
    real_value = None
    if env is not None:
        evaluation = Evaluation(run, experiment, env, discount, experiment.seed, experiment.seeds)
        real_value = evaluation.perform(run.path)[0].real_value
    policies = [Evaluated.of(member, log) for member in members]
    changes = None if improved.is_copy else briefing.changes_of(log, policies, improved.rules)
    notes = [_about_the_copy(improved)] if improved.is_copy else []
    notes += _about_constraints(experiment.log)
    summary = LogValue.of(
        run.path, engine, valuation, behavior, discount, changes, notes, real_value, **claims
    )
    summary = replace(
        summary,
        backdoor="none" if experiment.backdoor == "none" else summary.backdoor,
        rules=improved.rules.sentences() if improved.rules else None,
        drivers={} if improved.is_copy else briefing.drivers_of(log, members),
        constant_actions=briefing.constants_of(engine, behavior, discount),
    )
    if summary.verdict == "not shown":
        summary = summary.with_outlook(
            briefing.outlook_of(engine, *improved.hope(discount), behavior, discount)
        )

    figures = [exhibits.estimates(summary)]
    if not improved.rules:
        figures.append(exhibits.calibration(value_deciles(engine, policies, valuation, discount)))
    title = f"A policy from {Path(experiment.env).name}"
    publish(summary, title, figures, exhibits.coverage(log), exhibits.brief(summary, log))
    return summary


def _about_constraints(settings: LogSettings) -> list[str]:
    notes = [
        f"The policy takes '{action}' in at most {100 * share:.3g}% of its decisions, over many "
        "episodes like these. The logger was not held to that."
        for action, share in settings.budget.items()
    ]
    if settings.rules:
        notes.append("The rules were learned on one half of the log, and valued on the other.")
    return notes


def _about_the_copy(improved: "Improved") -> str:
    engine = improved.engine
    if engine.logger.log.schema.assists:
        return "The saved policy keeps every proposal."
    if engine.shows_hidden_cause() or not engine.is_sound:
        return (
            "The saved policy imitates the logger as far as the observations allow. It lacks what "
            "only the logger saw, so it is no substitute: keep the logger."
        )
    cut = ", cut down to the budget" if improved.ensemble.description.is_budgeted else ""
    return f"The saved policy is a copy of the logged behavior{cut}."
