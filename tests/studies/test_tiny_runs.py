"""Each study of agents, from its request to its report, at a size that only shows it to work."""

from functools import partial

import numpy as np
import pytest

import dyna_cpm
from dyna_cpm.app.studies import (
    backdoors,
    exploration,
    internal_rewards,
    inventory,
    log_problems,
    logs,
    mini_pacman_search,
    online,
    options,
    search,
    t_maze,
)
from dyna_cpm.app.studies.inventory import optimal_score

pytestmark = pytest.mark.usefixtures("unoptimised")
TINY = {
    "network": {"width": 8, "model_width": 8, "channels": 2},
    "replay": {"capacity": 2000, "windows": 4, "window_length": 4},
}


def run(name, figure, **flags):
    study = dyna_cpm.study(name, **flags)
    for file in ("summary.json", "report.html", f"{figure}.png"):
        assert (study.folder / file).stat().st_size
    return study


def test_search(monkeypatch):
    monkeypatch.setattr(search, "ACTING", search.ACTING | {"simulations": 4})
    study = run("search", "search", steps=2000, seeds=2, config=TINY)
    assert study.optimal_value == pytest.approx(0.6)
    assert 0 < study.causal.expectimax_3.real_value.mean <= 0.6 + 1e-6
    assert study.non_causal.mcts_as_behavior and not study.clustered_observations.mcts_as_behavior


def test_backdoors(monkeypatch):
    monkeypatch.setattr(backdoors, "KINDS", ("intended-action", "none"))
    study = run("backdoors", "backdoors", steps=30_000, seeds=2)
    for table in (study.plain, study.distracted):
        assert abs(table["intended-action"].plan_error.mean) < table["none"].plan_error.mean


def test_calibration():
    study = run("calibration", "calibration", steps=2000, seeds=2, config=TINY)
    assert study.mdps == 2 and len(study.causal.error_by_behavior) == 5
    assert study.causal.regret.mean > 0


def test_exploration(monkeypatch):
    monkeypatch.setattr(exploration, "SIZE", 4)
    monkeypatch.setattr(exploration, "TABULAR", ("r-max",))
    study = run("exploration", "exploration", steps=3000, seeds=2)
    assert study.bonus.solved == study.tabular["r-max"].solved == 2


def test_options(monkeypatch):
    monkeypatch.setattr(options, "BUDGETS", [0.5, 1])
    monkeypatch.setattr(options, "TABULAR_SEEDS", 2)
    study = run("options", "options", steps=1000, seeds=2, config=TINY)
    assert (study.sweeps_with_options, study.sweeps_without) == (2, 14)
    assert study.with_options.real_value.mean > study.without.real_value.mean


def test_online(monkeypatch):
    monkeypatch.setattr(online, "ENVS", ("avoid-fuzzy-bear",))
    study = run("online", "online", steps=4000, seeds=2, config=TINY)
    assert all(0.3 < score < 0.7 for score in study.causal.scores["avoid-fuzzy-bear"])


def test_mini_pacman_search(monkeypatch):
    players = {name: mini_pacman_search.PLAYERS[name] for name in ("policy", "expectimax_1")}
    monkeypatch.setattr(mini_pacman_search, "PLAYERS", players)
    monkeypatch.setattr(mini_pacman_search, "EPISODES", 4)
    study = run("mini-pacman-search", "mini-pacman-search", steps=500, seeds=2, config=TINY)
    assert study.pretrained.mean > 0
    assert np.shape(study.players["expectimax_1"].scores) == (2, 2)


def test_t_maze(monkeypatch):
    monkeypatch.setattr(t_maze, "POINTS", 2)
    monkeypatch.setattr(t_maze, "EPISODES", 3)
    config = TINY | {"frames": {"steps": 1, "channels": 2}}
    study = run("t-maze", "food", steps=200, seeds=1, config=config)
    assert 0 <= study.food_found.mean < 0.9
    assert (study.folder / "rollouts.gif").is_file()


def test_internal_rewards(monkeypatch):
    smaller = {"FORAGING_STEPS": 2000, "HUNTS": 10, "DEPTHS": range(1, 3)}
    smaller |= {"LIFETIMES": np.array([1000, 2000]), "WUMPUS_WEIGHTS": {"variance": [0, 0.12]}}
    for name, value in smaller.items():
        monkeypatch.setattr(internal_rewards, name, value)
    study = run("internal-rewards", "internal-rewards", seeds=2)
    assert study.foraging.designers.mean < study.foraging.best.mean < study.foraging_optimum


def test_logs(monkeypatch):
    lake = partial(log_problems.toy_text, "FrozenLake-v1", 1000)
    monkeypatch.setattr(logs, "PROBLEMS", dict.fromkeys(logs.PROBLEMS, lake))
    study = run("logs", "logs", seeds=1)
    assert study.taxi.draws == 1 and study.taxi.median_gap_closed > 0.5


def test_suite():
    study = dyna_cpm.study("suite", tasks="inventory", steps=640, seeds=1, config=TINY)
    standing = study.tasks["inventory"]
    assert standing.score < standing.goal == pytest.approx(1.01 * optimal_score(), abs=0.1)
    assert "Short of it: inventory." in study.notes
    assert dyna_cpm.load_policy(study.folder / "inventory-0").act([5, 5]) in range(11)
    with pytest.raises(dyna_cpm.UserError, match="mountain-car"):
        dyna_cpm.study("suite", tasks="mountaincar")


def test_the_inventorys_optimum_is_the_published_one(monkeypatch):
    """Zipkin (2008) gives 4.40 a period."""
    first = optimal_score()
    monkeypatch.setattr(inventory, "PERIODS", 300)
    assert (first - optimal_score()) / 100 == pytest.approx(4.40, abs=0.005)
