"""One draw of each kind of sepsis log."""

import numpy as np
import pytest
from log_support import DEFAULTS

from dyna_cpm.app.studies.coverage import FAMILIES
from dyna_cpm.app.studies.log_trials import Player, attempt
from dyna_cpm.app.studies.sepsis import sepsis_world
from dyna_cpm.tabular.solvers import optimal_values, start_value


def tried(family, seed=0):
    return attempt(FAMILIES[family].draw(seed), DEFAULTS, seed)


def test_the_tables_have_the_published_values():
    world = sepsis_world(hidden=True)
    assert start_value(world.mdp, optimal_values(world.mdp, 0.95)) == pytest.approx(
        0.33335, abs=1e-5
    )
    uniform = Player.of(lambda columns: np.full((len(columns["obs_heart"]), 8), 1 / 8))
    assert world.real_value(uniform) == pytest.approx(-0.60995, abs=1e-5)
    assert world.real_value(uniform._replace(has_memory=True)) == pytest.approx(-0.61, abs=0.01)


@pytest.mark.parametrize("family", ["sepsis_hidden", "sepsis_seen"])
@pytest.mark.slow
def test_the_value_is_true(family):
    result = tried(family)
    assert result.learned.holds
    assert abs(result.learned.error) < 0.1
    assert result.learned.verdict == "improved"
    assert result.learned.real_value > result.behavior_value + 0.1


@pytest.mark.slow
def test_propensities_alone_cannot_support_a_number():
    result = tried("sepsis_propensities")
    assert result.learned.holds
    assert result.learned.verdict in ("not shown", "worse")


@pytest.mark.slow
def test_a_log_that_records_nothing_of_its_logger_proves_no_gain():
    assert tried("sepsis_bare").learned.verdict != "improved"
