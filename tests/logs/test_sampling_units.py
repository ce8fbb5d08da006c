import numpy as np
import polars as pl
import pytest

from dyna_cpm import UserError
from dyna_cpm.data.layout import Layout
from dyna_cpm.data.reader import read_log

ROWS = np.arange(600)
REWARD = np.random.default_rng(0).normal(size=600)


def read(layout=None, **columns):
    pl.DataFrame({"obs_x": ROWS % 3, "action": ROWS % 2, "reward": REWARD} | columns).write_csv(
        "log.csv"
    )
    return read_log("log.csv", layout)


def test_a_column_that_repeats_like_an_identifier_is_the_group():
    log = read(customer=[f"c{row // 20:02}" for row in ROWS], receipt=ROWS, price=ROWS // 20 + 0.5)
    assert log.groups.tolist() == (ROWS // 20).tolist()
    assert "'customer' repeats like an identifier" in " ".join(log.notes)
    assert "not used: receipt, price." in " ".join(log.notes)
    assert read(Layout.of("group=none"), customer=ROWS // 20).group is None


def test_of_two_identifiers_the_one_that_shares_outcomes_is_taken():
    log = read(day=ROWS % 30, user=ROWS // 20, reward=REWARD[ROWS // 20])
    assert (log.groups.reshape(30, 20) == log.groups[::20, None]).all()
    assert "'user' repeats" in " ".join(log.notes)


def test_a_column_that_predicts_the_reward_is_asked_about():
    log = read(region=np.where(REWARD > 0, "north", "south"), spend=REWARD + ROWS / 300)
    assert "predict the reward: region, spend. Was one seen before acting?" in " ".join(log.notes)
    assert log.group is None


def test_a_weight_can_be_named_as_an_observation_or_declined():
    assert read(weight=1 + ROWS % 2).weights[:2] == pytest.approx([2 / 3, 4 / 3])
    assert read(Layout.of("weight=none"), weight=ROWS).weight is None
    log = read(Layout.of(observations="weight,group"), weight=ROWS, group=ROWS % 2)
    assert (log.weight, log.group, list(log.observations)) == (None, None, ["group", "weight"])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"weight": ROWS}, "row 2, column 'weight' is '0': a weight must be above 0"),
        ({"group": 0 * ROWS}, "holds one group"),
        ({"group": [None, *ROWS[1:].tolist()]}, "row 2, column 'group' is empty"),
        (
            {"episode": ROWS // 2, "terminated": ROWS % 2, "group": ROWS // 3},
            "row 5, column 'group' is '1': it must be the same on every row of an episode",
        ),
    ],
)
def test_refusals(columns, message):
    with pytest.raises(UserError, match=message):
        read(**columns)
