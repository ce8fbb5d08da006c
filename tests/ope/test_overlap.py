import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dyna_cpm.app.studies.simulated_logs import as_log
from dyna_cpm.ope.overlap import Fingerprints


def draw(seed, rows, repeating):
    rng = np.random.default_rng(seed)
    x = rng.choice(["a", "b", "c"], rows) if repeating else rng.normal(size=rows)
    return {
        "obs_x": x,
        "action": rng.integers(2, size=rows),
        "reward": 1 * (rng.random(rows) < 0.02),
    }


def recognised(training, other):
    folds = np.arange(len(training["action"])) % 3
    shares = Fingerprints.of(as_log(training), folds, ["obs_x"]).shares(as_log(other), ["obs_x"], 3)
    return np.where(shares.max(0) == 1, shares.argmax(0), -1)


@given(st.integers(0, 1000), st.booleans())
def test_a_new_log_with_sparse_rewards_is_new(seed, repeating):
    assert set(recognised(draw(seed, 2000, repeating), draw(seed + 1, 2000, repeating))) == {-1}


@pytest.mark.parametrize("kept", [1, 300, 1700])
def test_each_shared_episode_is_found_wherever_it_stands(kept):
    training, new = draw(0, 2000, False), draw(1, 500, False)
    later = {name: np.append(new[name], values[-kept:]) for name, values in training.items()}
    assert recognised(training, later).tolist() == [-1] * 500 + [
        x % 3 for x in range(2000 - kept, 2000)
    ]


def test_episodes_that_repeat_are_found_by_their_labels():
    training = draw(0, 2000, True) | {"episode": np.arange(2000)}
    new = draw(1, 500, True) | {"episode": 2000 + np.arange(500)}
    later = {name: np.append(values[300:], new[name]) for name, values in training.items()}
    assert recognised(training, later).tolist() == [x % 3 for x in range(300, 2000)] + [-1] * 500


def test_a_shuffled_copy_gives_each_member_its_own_episodes():
    training, order = draw(0, 2000, True), np.random.default_rng(0).permutation(2000)
    found = recognised(training, {name: values[order] for name, values in training.items()})
    rewarded = training["reward"] > 0
    assert (
        np.bincount(found[rewarded[order]]).tolist()
        == np.bincount(np.flatnonzero(rewarded) % 3).tolist()
    )
