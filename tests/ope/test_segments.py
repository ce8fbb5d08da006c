"""Noisy measurements of a few states are counted, unless the noise itself matters."""

import numpy as np
import onnxruntime
import pytest
from log_support import DEFAULTS

import dyna_cpm
from dyna_cpm.app.studies.hidden_problems import customers
from dyna_cpm.app.studies.log_trials import attempt
from dyna_cpm.data.reader import read_log
from dyna_cpm.ope.counting.segments import segmented
from dyna_cpm.ope.logger import Logger


def two_clouds(effect, logger=lambda x: 0.5, rows=6000):
    rng = np.random.default_rng(0)
    side, x = rng.choice([-1, 1], rows), rng.normal(size=(4, rows))
    action = (rng.random(rows) < logger(x)) * 1
    x[0] += 5 * side
    ends = np.append(rng.random(rows - 1) < 1 / 3, True)
    return {
        **{f"obs_{index}": column for index, column in enumerate(x)},
        "episode": np.cumsum(ends) - ends,
        "terminated": ends,
        "action": action,
        "reward": action * (side + effect(x)) + 0.5 * rng.normal(size=rows),
    }


def test_most_of_the_gap_is_closed():
    result = attempt(customers(0), DEFAULTS, 0)
    assert result.method == "counts"
    assert result.gap_closed > 0.85
    assert result.learned.holds


@pytest.mark.parametrize(
    "columns",
    [
        two_clouds(lambda x: 0.3 * x[1]),
        two_clouds(lambda x: np.sign(x[1] * x[2])),
        two_clouds(lambda x: 0, logger=lambda x: 0.3 + 0.4 * (x[3] > 0)),
    ],
    ids=["one number", "two together", "the logger"],
)
def test_numbers_that_matter_are_not_thrown_away(columns):
    assert segmented(Logger(read_log(columns)), 1.0) is None


def test_segments_are_saved_and_exported():
    result = dyna_cpm.improve(two_clouds(lambda x: 0), discount=1.0)
    assert result.method == "counts"
    assert result.predicted_value.low < 1.5 < result.predicted_value.high
    rows = {f"obs_{index}": np.array([-5.0, 5.0]) * (index == 0) for index in range(4)}
    assert dyna_cpm.load_policy(result.folder).decide(rows)["action"].to_list() == [0, 1]
    session = onnxruntime.InferenceSession(str(dyna_cpm.export(result.folder, out="p.onnx").file))
    start = {"memory": np.zeros((2, 10), np.float32), "previous_action": np.array([-1, -1])}
    assert session.run(None, rows | start)[0].tolist() == [[1, 0], [0, 1]]
