"""`improve`: a better policy from a log alone, and what it is worth."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dyna_cpm.commands.on_log import read_for_values
from dyna_cpm.commands.trial import Trial
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.envs.entry import DEFAULT_DISCOUNT, EnvEntry
from dyna_cpm.errors import UserError
from dyna_cpm.logs.layout import Layout, Names, Renames
from dyna_cpm.settings import LogExperiment, Preset, SimulationSettings
from dyna_cpm.storage import PathLike, check_vacant, new_folder
from dyna_cpm.training.experiment import Config, Request
from dyna_cpm.training.run_folder import RunFolder

if TYPE_CHECKING:
    from dyna_cpm.offline.evidence import Evidence
    from dyna_cpm.offline.improvement import Improved
    from dyna_cpm.offline.summaries import LogValue

ONLINE_ONLY = (
    *("env", "steps", "behavior", "epsilon", "acting", "sweep"),
    *("planner", "depth", "simulations", "options", "bonus", "frames"),
)
COMPARISON_UPDATES = 1000
"""The most that the non-causal model gets; it serves only as a warning."""


def improve(
    log: PathLike,
    *,
    env: Any = None,
    discount: float | None = None,
    backdoor: str | None = None,
    preset: Preset | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    config: Config = None,
    columns: Renames = None,
    observations: Names = None,
    categories: Names = None,
    decimal: str | None = None,
    out: PathLike | None = None,
) -> "LogValue":
    """Learn a better policy from a log alone, and say what it is worth.

    Args:
        log: A CSV, Parquet or NPZ file, or the folder of a Minari data set.
        env: An environment in which to check the answer. Nothing is learned from it.
        discount: Default: that environment's own, else 0.99.
        backdoor: none learns with the non-causal model. Default: the best that the log allows.
        preset: default, or a baseline: h1, one-step or no-simulation.
        seed: Seeds the folds and the networks. Default: 0.
        seeds: How many folds, each held out from one agent; at least 2. Default: 3.
        config: A TOML file of settings. Flags win over it.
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
        "network": {"memory": False},
    }
    asked = request.over(given)
    if asked.network.memory:
        raise UserError(
            f"{request.place('network.memory')}: a log's policy has no memory. Leave it out."
        )
    data = read_for_values(
        log, Layout.of(columns, observations, categories, decimal), asked.discount
    )

    from dyna_cpm.offline.env_terms import check_fits

    if entry:
        check_fits(data.schema, entry.spec)
    run = RunFolder(new_folder(out, f"improve-{Path(log).stem}"))
    print(f"Learning in {run.path}", file=sys.stderr)

    from dyna_cpm.offline.evidence import Evidence
    from dyna_cpm.offline.improvement import improve_on, resolve
    from dyna_cpm.runtime import prepare_jax

    prepare_jax()
    evidence = Evidence.of(data)
    experiment = resolve(request, evidence, given)
    with run.locked():
        run.write_experiment(experiment)
        improved = improve_on(evidence, experiment, run)
        improved.ensemble.save(run)
        return _report(run, experiment, evidence, improved, entry)


def _report(
    run: RunFolder,
    experiment: LogExperiment,
    evidence: "Evidence",
    improved: "Improved",
    env: EnvEntry | None,
) -> "LogValue":
    from dyna_cpm.evaluation.report import publish
    from dyna_cpm.offline import exhibits
    from dyna_cpm.offline.candidates import from_ensemble
    from dyna_cpm.offline.diagnostics import check_model, value_deciles
    from dyna_cpm.offline.improvement import fit_networks, model_estimate
    from dyna_cpm.offline.summaries import LogValue

    ensemble, discount = improved.ensemble, experiment.discount
    depth = experiment.simulation.model_depth
    folds, notes = ensemble.tables.folds, []
    model = non_causal = model_estimate(evidence, ensemble.networks, folds)
    if experiment.backdoor != "none":
        non_causal = model_estimate(evidence, *fit_networks(evidence, _non_causal(experiment)))
    if not ensemble.tables.trusted.any():
        notes.append("The saved policy is a copy of the logged behavior.")
    real_value = None
    if env is not None:
        trial = Trial(run, experiment, env, discount, experiment.seed, experiment.seeds)
        real_value = trial.perform(run.path)[0].real_value
    summary = LogValue.of(
        run.path,
        evidence,
        improved.valuation,
        improved.behavior,
        discount,
        notes,
        real_value,
        model=model,
        non_causal_model=non_causal,
    )
    if experiment.backdoor == "none":
        summary = replace(summary, backdoor="none")

    candidate = from_ensemble(ensemble, evidence.log)
    checks = check_model(evidence, ensemble.networks, folds, depth, discount) if depth else None
    figures = [
        exhibits.estimates(summary),
        exhibits.calibration(value_deciles(evidence, candidate, discount), checks),
    ]
    tables = [exhibits.coverage(evidence), exhibits.departures(evidence, candidate, discount)]
    publish(summary, f"A policy from {Path(experiment.env).name}", figures, tables)
    return summary


def _non_causal(experiment: LogExperiment) -> LogExperiment:
    changes = {
        "backdoor": "none",
        "simulation": experiment.simulation.model_copy(
            update={"depth": SimulationSettings().depth}
        ),
        "log": experiment.log.model_copy(
            update={"updates": min(experiment.updates, COMPARISON_UPDATES)}
        ),
    }
    return experiment.model_copy(update=changes)
