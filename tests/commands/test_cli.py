import inspect
import shlex
from pathlib import Path

import pytest

import dyna_cpm
from dyna_cpm.app.cli import COMMANDS, main
from dyna_cpm.app.config import Request
from dyna_cpm.app.runs.plan import plan_training

ROOT = Path(__file__).parents[2]


def refusal(command, capsys):
    before = set(Path().rglob("*"))
    assert main(shlex.split(command)) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert set(Path().rglob("*")) == before
    return printed.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian fuzzy-bear", "invalid choice"),
        ("train", "needs an environment"),
        ("train fuzy-bear", "Did you mean 'fuzzy-bear'?"),
        ("train missing.json", "no MDP file at 'missing.json'"),
        ("train minatar:space-invaders", "Did you mean 'space_invaders'?"),
        ("train gymnasium:FrozenLake-v0", "Did you mean 'FrozenLake-v1'?"),
        ("train gymnasium:Pendulum-v1", "continuous"),
        ("train fuzzy-bear --stpes 5", "Did you mean '--steps'?"),
        ("train fuzzy-bear --steps many", "'many' is not a whole number"),
        ("train fuzzy-bear --steps -5", "--steps is -5"),
        ("train fuzzy-bear --discount nan", "--discount is nan"),
        ("train fuzzy-bear --backdoor front", "neither a backdoor"),
        ("train fuzzy-bear --backdoor none+observation", "combines with nothing"),
        ("train fuzzy-bear --backdoor pathlib:Path", "must be a subclass"),
        ("train fuzzy-bear --planner mtcs", "'expectimax' or 'mcts'"),
        ("train fuzzy-bear --planner mcts --behavior default", "would be the behavior"),
        ("train fuzzy-bear --planner mcts --backdoor probabilities", "not finite"),
        ("train fuzzy-bear --planner expectimax --depth 41", "too large for memory"),
        ("train fuzzy-bear --planner mcts --depth 3 --preset one-step", "only one step"),
        ("train fuzzy-bear --frames", "needs pictures"),
        ("train fuzzy-bear --options", "has none"),
        ("train tiger --bonus variance", "tabular MDP"),
        ("train tiger:doors=3", "has no options"),
        ("train deep-sea:sise=3", "Did you mean 'size'?"),
        ("baselines tiger", "needs a tabular MDP"),
        ("baselines fuzzy-bear --methods dynaq", "Did you mean 'dyna-q'?"),
        ("study online --paper-size", "not a study of the paper"),
        ("train fuzzy-bear --behavior defualt", "Did you mean 'default'?"),
        ("train fuzzy-bear --epsilon 0.5", "--behavior"),
        ("train gymnasium:Taxi-v4 --behavior default", "defines no behavior"),
        ("train fuzzy-bear --config missing.toml", "no file at 'missing.toml'"),
        ("analyze minatar:breakout", "needs a tabular MDP"),
        ("analyze fuzzy-bear --epsilon 2", "--epsilon is 2"),
        ("evaluate nowhere", "'nowhere' is not a run"),
        ("study offpolicy", "Did you mean 'off-policy'?"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(command, message, capsys):
    assert message in refusal(command, capsys)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[optimizer]\nlearning_rat = 1", "Did you mean 'optimizer.learning_rate'?"),
        ("depth = 2", "simulation.depth"),
        ("overshoot = 2", "Did you mean 'simulation.overshoot'?"),
        ("[simulation]\ndepth = -1", "my.toml: simulation.depth is -1"),
        ("steps = 'many'", "my.toml: steps is 'many'"),
        ("network = 3", "must be a table"),
        ("steps = ", "not valid TOML"),
        ("loss.real = 0\nsimulation.depth = 0", "nothing is learned"),
    ],
)
def test_a_bad_config_names_its_key(text, message, capsys):
    Path("my.toml").write_text(text)
    assert message in refusal("train fuzzy-bear --config my.toml", capsys)


def test_existing_output_is_never_overwritten(capsys):
    assert main(["analyze", "fuzzy-bear", "--out", "result"]) == 0
    assert "0.425" in capsys.readouterr().out
    for command in ("analyze fuzzy-bear", "train fuzzy-bear --resume", "study exact"):
        assert "never overwritten" in refusal(f"{command} --out result", capsys)


def test_flags_win_over_a_file_and_a_file_over_a_preset():
    Path("my.toml").write_text("\ufeffsteps = 7\nseed = 4\npreset = 'h1'\nloss.real = 2")
    experiment = plan_training(
        Request.read("my.toml", env="fuzzy-bear", steps=9), None, None, False
    ).experiment
    assert (experiment.steps, experiment.seed, experiment.loss.real) == (9, 4, 2)
    assert (experiment.simulation.hand_back, experiment.discount) == (False, 1)


@pytest.mark.parametrize("path", sorted(ROOT.glob("runs/*.toml")), ids=lambda path: path.name)
def test_the_ready_made_experiments_resolve(path):
    assert plan_training(Request.read(path), None, None, False).experiment.env


@pytest.mark.parametrize("name", COMMANDS)
def test_every_argument_has_help(name):
    for parameter in inspect.signature(COMMANDS[name]).parameters:
        assert f"    {parameter}: " in inspect.cleandoc(COMMANDS[name].__doc__)


def test_the_exact_study_finds_only_the_non_causal_model_optimistic():
    study = dyna_cpm.study("exact", seeds=40)
    for mdp in (study.fuzzy_bear, study.avoid_fuzzy_bear):
        assert mdp.causal_share_above_optimal == 0 < mdp.non_causal_share_above_optimal
