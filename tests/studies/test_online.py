import numpy as np
import pytest

import dyna_cpm
from dyna_cpm.app.studies import online


def test_the_study_files_each_run_under_its_learner_and_game(monkeypatch):
    def train(request, seed, name, env):
        score = (10 - online.NAMES.index(name)) * 10.0 ** online.ENVS.index(env)
        return online.Run(np.linspace(0, score, online.POINTS).tolist(), score, seed / 100)

    monkeypatch.setattr(online, "_train", train)
    study = dyna_cpm.study("online")
    assert list(study.one_step.scores.values()) == [[8] * 3, [80] * 3, [800] * 3]
    assert study.no_simulation.lead_of_causal.mean == pytest.approx(3 / 8.5)
    assert study.causal.value_error.mean == pytest.approx(0.01)
    assert all("beats" in note for note in study.notes)
