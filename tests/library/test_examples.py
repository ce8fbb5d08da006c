import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_every_example_is_run():
    assert all(f"test_{path.stem}" in globals() for path in EXAMPLES.glob("*.py"))


def test_own_loop():
    found = run("own_loop")
    assert found["scores"].tolist() == pytest.approx([0.6, 0.6], abs=0.02)
    assert found["mean_score"](found["policy"]).item() == pytest.approx(0.6, abs=0.02)
    assert not any(Path().iterdir())


def test_own_encoder():
    found = run("own_encoder")
    assert found["run"].score.mean > 3 * found["run"].random_score.mean
    assert found["policy"].act([0.0, 0.0, 0.1, 1.0]) == 1


def test_own_estimator():
    own = run("own_estimator")["value"].estimates.own
    assert own.low < 0.25 < own.high < own.low + 0.2


def test_logger(caplog):
    result = run("logger")["run"]
    assert result.env_steps < 500_000 and "unfinished" in result.notes[0]
    assert result.score.mean > 0.57
    assert f"{result.env_steps} steps" in caplog.text
