"""Learns a guarded policy from a log, and values it on episodes that it was not fitted to."""

from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
from jaxtyping import Int

from dyna_cpm.evaluation.estimates import Estimate
from dyna_cpm.offline.ensemble import Description, Ensemble, Networks, Tables
from dyna_cpm.offline.estimators import Member, Scores, Valuation, behavior_value, value_of
from dyna_cpm.offline.evidence import Evidence
from dyna_cpm.offline.fitted import RowPolicy, fit_q
from dyna_cpm.offline.guard import Guard, build_guard, supported_actions
from dyna_cpm.offline.learning import draw_folds, log_defaults, logged_source
from dyna_cpm.presets import PRESETS, Changes
from dyna_cpm.settings import LogExperiment, SimulationSettings
from dyna_cpm.training.experiment import Request
from dyna_cpm.training.loop import Loop
from dyna_cpm.training.run_folder import RunFolder
from dyna_cpm.training.session import train_in

MIN_FOLDS = 2


@dataclass(frozen=True)
class Improved:
    ensemble: Ensemble
    valuation: Valuation
    behavior: Scores


def resolve(request: Request, evidence: Evidence, given: Changes) -> LogExperiment:
    """`given` holds the log's name as `env`, and the default discount."""
    asked = request.over(given)
    # The baselines go wrong only past the first step, and so they simulate as deep as online.
    is_baseline = asked.backdoor == "none" or asked.preset == "h1"
    deep = {"simulation": {"depth": SimulationSettings().depth}} if is_baseline else {}
    defaults = log_defaults(evidence, asked.discount)
    experiment = request.over(defaults, deep, PRESETS[asked.preset], given)
    folds = min(max(experiment.seeds, MIN_FOLDS), len(evidence.log.starts))
    return cast(LogExperiment, experiment.model_copy(update={"seeds": folds}))


def fit_networks(
    evidence: Evidence, experiment: LogExperiment, run: RunFolder | None = None
) -> tuple[Networks, Int[np.ndarray, "E"]]:
    """Trains an agent for each fold, keeping metrics and a checkpoint in `run` if there is one."""
    folds = draw_folds(len(evidence.log.starts), experiment.seeds, experiment.seed)
    loop = Loop(experiment, logged_source(evidence, folds, experiment))
    if run is None:
        state, _ = loop.run(loop.init(), 0, experiment.updates)
    else:
        state, _ = train_in(run, loop, should_stop=lambda: False)
    return Networks(loop.architecture, loop.agents(state).weights, evidence.exact), folds


def improve_on(
    evidence: Evidence, experiment: LogExperiment, run: RunFolder | None = None
) -> Improved:
    log, discount, settings = evidence.log, experiment.discount, experiment.log
    networks, folds = fit_networks(evidence, experiment, run)
    training = [(folds != index)[log.episode] for index in range(experiment.seeds)]

    def logits(index: int) -> np.ndarray:
        return networks.outputs(index, log.encoded, evidence.cell)[0]

    def policy(index: int, guard: Guard) -> RowPolicy:
        return guard.apply(logits(index), evidence.cell, log.available)

    guards, supported = [], supported_actions(evidence, settings.min_count)
    for index, rows in enumerate(training):
        guards.append(
            build_guard(evidence, logits(index), supported, rows, discount, settings.evidence)
        )
    members = [Member(partial(policy, k, guard), folds == k) for k, guard in enumerate(guards)]
    valuation = value_of(evidence, members, discount)

    # Unless it beats the logger outright, the policy must at least beat a copy of the logger.
    behavior = behavior_value(evidence, discount)
    if (valuation.headline - behavior).estimate.low <= 0:
        copies = [guard._replace(trusted=np.zeros_like(guard.trusted)) for guard in guards]
        copied = value_of(evidence, [Member(partial(policy, 0, copies[0]), folds >= 0)], discount)
        if copied.headline.estimate.mean > valuation.headline.estimate.mean:
            guards, valuation = copies, copied

    q = [fit_q(evidence, policy(k, guards[k]), rows, discount).q for k, rows in enumerate(training)]
    trusted = np.stack([guard.trusted for guard in guards])
    tables = Tables(evidence.behavior, supported, trusted, np.stack(q), log.fingerprints, folds)
    description = Description(
        terms=log.schema, exact=evidence.exact, value=valuation.headline.estimate
    )
    return Improved(Ensemble(description, evidence.cells, tables, networks), valuation, behavior)


def model_estimate(evidence: Evidence, networks: Networks, folds: Int[np.ndarray, "E"]) -> Estimate:
    """What the learner's own critic expects at the starts of the episodes that it has not seen."""
    log, values = evidence.log, np.zeros(len(folds))
    for index in np.unique(folds).tolist():
        starts = log.starts[folds == index]
        values[folds == index] = networks.outputs(
            index, log.encoded[starts], evidence.cell[starts]
        )[1]
    return Estimate.of(values)
