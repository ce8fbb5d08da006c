"""Logs whose past matters, against exact values."""

import dm_env
import numpy as np
import polars as pl
import pytest
from log_support import DEFAULTS, holds, settings_for, value

import dyna_cpm
from dyna_cpm.app.studies import hidden_problems
from dyna_cpm.app.studies.log_trials import attempt
from dyna_cpm.app.studies.simulated_logs import KINDS, as_log, partly_right, simulated_columns
from dyna_cpm.envs.builtin.layered import layered_mdp
from dyna_cpm.ope.counting.counts import Counts
from dyna_cpm.ope.dependence import past_matters
from dyna_cpm.ope.engine import Evaluated
from dyna_cpm.ope.improvement import engine_for
from dyna_cpm.ope.logger import Logger


def needs_memory(log):
    table = Counts.of(Logger(log))
    return past_matters(table.logger, table.state, 1.0)


def test_the_past_is_found_to_matter_only_where_it_does():
    for seed in range(6):
        mdp = layered_mdp(seed, steps=4)
        behavior = partly_right(mdp, 1.0, 0.5, 0.3, seed)
        assert not needs_memory(
            as_log(simulated_columns(mdp, behavior, 1000, KINDS[seed % 3], seed))
        )
    assert not needs_memory(hidden_problems.mixed_lengths(0).log)
    assert needs_memory(hidden_problems.first_visit(0, episodes=300).log)
    assert needs_memory(hidden_problems.hidden_coin(0).log)
    assert needs_memory(hidden_problems.lasting_cause(0).log)


def visits(path):
    """A cue on the first of four pages, which the logger remembers. Page 2 allows one action."""
    rng, rows = np.random.default_rng(0), np.arange(6000)
    page, cue = rows % 4, rng.integers(2, size=1500).repeat(4)
    intended = np.where(page == 2, 0, cue)
    action = np.where((rng.random(6000) < 0.4) & (page != 2), rng.integers(2, size=6000), intended)
    columns = {
        "episode": rows // 4,
        "obs_page": np.where(
            page, np.char.add("page", page.astype(str)), np.array(["x", "y"])[cue]
        ),
        "available_right": page != 2,
        "intended_action": np.array(["left", "right"])[intended],
        "action": np.array(["left", "right"])[action],
        "reward": (page == 3) * (action == cue) + 0.3 * rng.normal(size=6000),
        "terminated": page == 3,
    }
    pl.DataFrame(columns).write_csv(path)


def last_decision(policy, cue):
    memory = None
    for page in (cue, "page1", "page2", "page3"):
        seen = {"obs_page": page, "available_right": page != "page2"}
        timestep = dm_env.transition(0.0, seen) if memory else dm_env.restart(seen)
        decision, memory = policy.step(memory, timestep)
    return decision


def test_the_policy_remembers_the_first_visit():
    visits("log.csv")
    result = dyna_cpm.improve("log.csv", discount=1)
    assert (result.verdict, result.method) == ("improved", "history model")
    assert holds(result.predicted_value, 1.0)
    assert result.estimates.one_step_model is not None
    policy = dyna_cpm.load_policy(result.folder)
    for cue, probabilities in [("x", [1, 0]), ("y", [0, 1])]:
        decision = last_decision(policy, cue)
        assert decision.probabilities == pytest.approx(probabilities)
        assert decision.value == pytest.approx(1.0, abs=0.15)
    assert holds(dyna_cpm.calibrate(result.folder, log="log.csv").realised_value, 1.0)


def test_the_copy_of_a_logger_remembers_what_it_did():
    problem = hidden_problems.first_visit(0, episodes=1500)
    experiment = settings_for(problem.log)
    engine = engine_for(problem.log, experiment)
    copy = Evaluated.of(engine.copy_logger(0), problem.log)
    log, (probabilities, _) = problem.log, copy.decide(engine.folds >= 0)
    assert probabilities[log.terminated, log.intended[log.terminated]] == pytest.approx(
        0.8, abs=0.05
    )


@pytest.mark.slow
def test_a_long_hidden_cause_does_not_make_an_action_look_good():
    log = hidden_problems.long_hidden_cause(0, episodes=800).log
    estimate = value(log, np.eye(2)[np.ones(len(log), int)]).headline.estimate
    assert holds(estimate, 0)
    assert estimate.high < 8


@pytest.mark.slow
def test_many_noisy_features():
    result = attempt(hidden_problems.customers(0), DEFAULTS, seed=0)
    assert result.gap_closed > 0.8
    assert result.learned.holds
