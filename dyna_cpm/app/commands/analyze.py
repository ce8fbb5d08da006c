"""`analyze`: exact values of a tabular MDP and of its converged partial models."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from dyna_cpm.app.jax_setup import command, find_env
from dyna_cpm.core.errors import UserError, check
from dyna_cpm.core.settings import Fraction, Seed
from dyna_cpm.core.storage import PathLike, check_vacant, new_folder
from dyna_cpm.reporting.summary import Summary
from dyna_cpm.tabular.behaviors import named_behavior
from dyna_cpm.tabular.partial_models import TooDeepError, best_model_value
from dyna_cpm.tabular.solvers import optimal_values, policy_values, start_value


@dataclass(frozen=True, kw_only=True)
class Analysis(Summary):
    env: str
    behavior: str
    epsilon: float
    discount: float
    horizon: int | None
    optimal_value: float
    behavior_value: float
    causal_value: float | None
    non_causal_value: float | None
    reason: str | None
    """Why a model's value is missing."""


@command
def analyze(
    env: PathLike,
    *,
    behavior: str | None = None,
    epsilon: float | None = None,
    discount: float | None = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> Analysis:
    """Exact values of a tabular MDP and of its converged partial models.

    Args:
        env: A built-in name, an MDP file or gymnasium:ID.
        behavior: default, uniform or optimal. Default: the MDP's own, else uniform.
        epsilon: The behavior's chance of acting uniformly, in place of its own.
        discount: Default: the environment's own, else 0.99.
        seed: Has no effect: nothing here is random.
        out: The folder to write. Default: a new one under runs/.
    """
    check(Fraction, epsilon, "--epsilon")
    check(Fraction, discount, "--discount")
    check(Seed, seed, "--seed")
    check_vacant(out)
    entry = find_env(os.fspath(env))
    mdp = entry.table("analyze")
    discount = entry.discount if discount is None else discount
    behavior = behavior or entry.own_behavior
    table = named_behavior(mdp, behavior, epsilon, discount)

    optimal = start_value(mdp, optimal_values(mdp, discount, mdp.horizon))
    achieved = start_value(mdp, policy_values(mdp, table.probabilities, discount, mdp.horizon))
    if math.isinf(optimal) or math.isinf(achieved):
        raise UserError(
            f"At discount 1 values in {entry.name} are infinite: rewards go on for ever. "
            "Give a --discount below 1, or add a horizon or terminal states."
        )
    in_model: dict[bool, float] = {}
    reason = None
    if mdp.horizon is None:
        reason = "The MDP has no horizon, which is the depth to which a model is searched."
    else:
        for causal in (True, False):
            try:
                in_model[causal] = best_model_value(mdp, table, discount, mdp.horizon, causal)
            except TooDeepError:
                reason = f"A horizon of {mdp.horizon} is too deep to enumerate every history."
    analysis = Analysis(
        folder=new_folder(out, f"analyze-{Path(entry.name).stem}"),
        env=entry.name,
        behavior=behavior,
        epsilon=table.epsilon,
        discount=discount,
        horizon=mdp.horizon,
        optimal_value=optimal,
        behavior_value=achieved,
        causal_value=in_model.get(True),
        non_causal_value=in_model.get(False),
        reason=reason,
    )
    analysis.write()
    return analysis
