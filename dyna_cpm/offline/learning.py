"""Turns a log into batches for the learner, and chooses settings to suit its size."""

import jax
import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.experience.logged import Logged
from dyna_cpm.interfaces import Decision, Percept, Step
from dyna_cpm.offline.evidence import Evidence
from dyna_cpm.offline.guard import supported_actions
from dyna_cpm.presets import FEW_STATES, LOG, Changes, merge
from dyna_cpm.settings import LogExperiment
from dyna_cpm.spec import EnvSpec

UPDATES_PER_STEP = 250
"""Values travel back about one step of an episode in this many updates."""
MIN_UPDATES, MAX_UPDATES = 300, 4000
MAX_PASSES = 20
"""Over features that never repeat, more passes would fit the noise."""
SMALLEST_PADDING = 2**16


def log_defaults(evidence: Evidence, discount: float) -> Changes:
    log = evidence.log
    horizon = min(len(log) / len(log.starts), 1 / max(1 - discount, 1e-9))
    updates = UPDATES_PER_STEP * (horizon + 2)
    if evidence.exact:
        updates = max(updates, 2 * evidence.cells.size * log.num_actions**0.5)
    else:
        batch = LOG["replay"]["windows"] * LOG["replay"]["window_length"]
        updates = MAX_PASSES * len(log) / batch * max(1, horizon / 10)
    return merge(
        LOG,
        {"log": {"updates": int(np.clip(updates, MIN_UPDATES, MAX_UPDATES))}},
        {"network": {"width": 128}} if evidence.exact and evidence.cells.size > FEW_STATES else {},
    )


def draw_folds(episodes: int, folds: int, seed: int) -> Int[np.ndarray, "E"]:
    return np.random.default_rng(seed).permutation(episodes) % folds


def network_input(
    exact: bool, encoded: Float[np.ndarray, "N D"], cell: Int[np.ndarray, "N"]
) -> np.ndarray:
    return cell if exact else encoded


def logged_source(
    evidence: Evidence, folds: Int[np.ndarray, "E"], experiment: LogExperiment
) -> Logged:
    log, cells = evidence.log, _round_up(evidence.cells.size, 32)
    fold = folds[log.episode]
    order = np.argsort(fold, kind="stable")
    # Sizes are rounded up so that similar logs share a compiled program.
    order = np.pad(order, (0, _round_up(len(order), SMALLEST_PADDING) - len(order)))
    supported = supported_actions(evidence, experiment.log.min_count)
    supported = np.pad(supported, ((0, cells - len(supported)), (0, 0)))
    if evidence.exact:
        spec = EnvSpec(log.num_actions, 1, num_states=cells)
    else:
        spec = EnvSpec(
            log.num_actions, 1, log.encoded.shape[1:], None, tuple(log.schema.category_counts)
        )
    rows = steps_of(evidence, adjust=experiment.backdoor != "none"), evidence.cell, log.available
    steps, cell, available = jax.tree.map(lambda x: jax.device_put(x[order]), rows)
    bounds = jax.device_put(np.cumsum([0, *np.bincount(fold)], dtype=np.int32))
    return Logged(
        steps, cell, available, jax.device_put(supported), bounds, spec, experiment.replay
    )


def steps_of(evidence: Evidence, adjust: bool) -> Step:
    """The rows as the learner sees them. `adjust` applies the backdoor at the roots too."""
    log, epsilon = evidence.log, evidence.epsilon
    if evidence.backdoor == "intended-action":
        intent = np.eye(log.num_actions, dtype=np.float32)[log.intended]
    else:
        # The logger equals one that intends z from this, then explores with epsilon.
        intent = np.maximum(evidence.probabilities - epsilon / log.num_actions, 0) + 1e-12
        intent /= intent.sum(1, keepdims=True)
    weight = evidence.root_weight if adjust else log.acted
    observation = network_input(evidence.exact, log.encoded, evidence.cell)
    percept = Percept._make((observation, log.first, np.roll(log.action, 1)))
    decision = Decision._make((log.action, intent, np.full(len(log), epsilon), None))
    outcome = log.reward, log.ended, log.acted
    steps = Step._make((percept, (), decision, *outcome, None, weight.astype(float), None))
    return jax.tree.map(
        lambda x: x.astype(jax.dtypes.canonicalize_dtype(x.dtype), copy=False), steps
    )


def _round_up(size: int, smallest: int) -> int:
    unit = max(smallest, 2 ** size.bit_length() // 8)
    return size + -size % unit
