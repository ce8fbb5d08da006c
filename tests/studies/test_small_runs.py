import pytest

import dyna_cpm
from dyna_cpm.app.studies import predictive_state
from dyna_cpm.app.studies.backdoors import with_distractors
from dyna_cpm.envs.builtin.bears import bear_mdp
from dyna_cpm.tabular.partial_models import best_model_value


def test_distractors_change_no_value():
    plain = bear_mdp(can_stay_home=True)
    for causal in (True, False):
        first, second = (
            best_model_value(x, x.behavior, 1.0, 2, causal)
            for x in (plain, with_distractors(plain, 3))
        )
        assert first == pytest.approx(second)


def test_the_predictive_state_study_shows_the_bias_and_removes_it(monkeypatch):
    monkeypatch.setattr(predictive_state, "EPISODES", (300, 3000))
    study = dyna_cpm.study("predictive-state", seeds=1)
    for system in (study.float_reset, study.tiger):
        assert system.largest_exact_error < 1e-6
        assert system.learned_error.mean < 0.1 < 0.2 < system.counted_error.mean


def test_the_coverage_study_tallies_each_family():
    study = dyna_cpm.study("coverage", seeds=2)
    assert study.overall.draws == sum(tally.draws for tally in study.families.values()) == 14
    assert study.families["downsampled"].median_gap_closed == pytest.approx(1)
    assert (study.folder / "coverage.png").is_file()
    assert study.overall.false_improved == 0


def test_the_decisions_study_measures_each_promise():
    study = dyna_cpm.study("decisions", seeds=1)
    assert study.budgeted_share.median == pytest.approx(0.2, abs=0.02)
    assert study.gain_kept_by_rules.median > 0.8
    assert study.intervals["compare_layered"].intervals == 3
