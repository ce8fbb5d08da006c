"""Files that could be misread in silence. Each stands for its kind."""

import re

import numpy as np
import pytest
from support import CASES

from dyna_cpm import UserError
from dyna_cpm.data.layout import Layout
from dyna_cpm.data.reader import read_log


def messy(name, **layout):
    return read_log(CASES / "messy" / name, Layout.of(**layout))


def taken(log):
    return [str(log.schema.actions[action]) for action in log.action[log.valid]]


@pytest.mark.parametrize(
    ("name", "actions"),
    [
        ("version-labels.csv", "1.1 1.10 1.2"),
        ("leading-zeros.csv", "007 010 7"),
        ("long-ids.csv", "18446744073709551610 18446744073709551611"),
        ("long-ids-with-na.csv", "9007199254740992 9007199254740993 9007199254740993"),
        ("mixed-labels.csv", "10 20 none"),
        ("totals-row.csv", "0 1 1"),
        ("space-before-quote.csv", "a b a"),
        ("inch-mark.csv", "a b a b"),
    ],
)
def test_actions_are_as_written(name, actions):
    assert taken(messy(name)) == actions.split()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("thousands.tsv", "--decimal"),
        ("intended-na.csv", "row 3, column 'intended_action' is 'NA'"),
        ("two-users.csv", "--columns episode=user+episode"),
        ("other-names.csv", "--columns episode=session_id,step=t,terminated=done"),
        ("misspelt-mask.csv", "'available_email'"),
        ("day-month-steps.csv", "a day and a month"),
        ("one-bad-time.csv", "row 4, column 'step'"),
    ],
)
def test_what_is_ambiguous_is_asked_about(name, message):
    with pytest.raises(UserError, match=re.escape(message)):
        messy(name)


def test_the_offered_mends_work():
    assert messy("thousands.tsv", decimal=",").reward.tolist() == [1250, 980, 12000]
    assert messy("two-users.csv", columns="episode=user+episode").reward.tolist() == [1, 0, 5, 5]
    assert (
        len(messy("other-names.csv", columns="episode=session_id,step=t,terminated=done").starts)
        == 4
    )
    assert messy("other-names.csv", columns="episode=none,step=none,terminated=none").is_one_step
    assert taken(messy("intended-na.csv", drop_incomplete=True)) == ["a", "b"]


def test_words_for_a_missing_number():
    log = messy("unknown-numbers.csv")
    np.testing.assert_equal(log.observations["obs_x"], [31, np.nan, 45, np.nan, 52.5, np.nan])
    assert log.encoded[:, 1].tolist() == [0, 1, 0, 1, 0, 1]
    assert np.isfinite(log.encoded).all()


def with_columns(rows=40, **columns):
    return {"action": np.arange(rows) % 2, "reward": np.arange(rows) % 3, **columns}


@pytest.mark.parametrize(
    ("name", "offer"),
    [
        ("intended", "intended_action=intended"),
        ("Propensity Score", "propensity=Propensity Score"),
        ("propensty", "propensity=propensty"),
        ("sample_weight", "weight=sample_weight"),
        ("allowed_1", "available_=allowed_"),
    ],
)
def test_our_columns_under_other_names(name, offer):
    columns = with_columns(obs_x=np.ones(40), **{name: np.ones(40)})
    with pytest.raises(UserError, match=offer):
        read_log(columns)
    assert len(read_log(columns, Layout.of(offer.partition("=")[0] + "=none"))) == 40


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["USD 1", "EUR 2"], "unit of the others"),
        (["5%", "7"], "unit of the others"),
        (["01/02/2024", "03/04/2024"], "either way round"),
        (["2024-01-02", "2024-03-04"], "a date is no reward"),
        (["1:30", "2:15"], "hours or minutes"),
    ],
)
def test_rewards_that_are_not_guessed(cells, message):
    with pytest.raises(UserError, match=message):
        read_log({"action": [0, 1], "reward": cells})


def test_amounts_are_numbers_and_codes_are_labels():
    rows = range(40)
    log = read_log(
        with_columns(
            obs_price=[f"USD {x % 20}.50" for x in rows],
            obs_mass=[f"{x % 20} kg" for x in rows],
            obs_network=[f"{3 + x % 3}G" for x in rows],
            obs_zip=[f"0{2130 + x % 20}" for x in rows],
        )
    )
    assert log.observations["obs_price"][:2].tolist() == [0.5, 1.5]
    assert log.observations["obs_mass"][:2].tolist() == [0, 1]
    assert log.schema.category_counts == [3, 20]


def test_a_rows_own_id_is_noticed():
    ids = 1000 + 7 * np.arange(40)
    log = read_log(
        with_columns(
            obs_customer_id=ids, obs_ref=[f"A{x}" for x in ids], obs_n=ids // 7, obs_income=ids
        )
    )
    assert [feature.name for feature in log.schema.features] == ["obs_income", "obs_n"]
    assert any("left out: obs_customer_id, obs_ref" in note for note in log.notes)
    assert any("may be an id" in note and note.endswith("obs_n.") for note in log.notes)


def test_an_episode_is_cut_at_an_incomplete_row():
    columns = {
        "episode": [0, 0, 0, 0, 1, 1, 2, 2],
        "action": ["a", "b", None, "a", "a", "b", "a", "b"],
        "reward": [1, 2, 3, 4, None, 6, 7, 8],
    }
    with pytest.raises(UserError, match=r"row 3, column 'action' is empty.*--drop-incomplete"):
        read_log(columns, Layout.of(last_row_ends=True))
    log = read_log(columns, Layout.of(last_row_ends=True, drop_incomplete=True))
    assert (log.reward.tolist(), log.dropped) == ([1, 2, 0, 7, 8], 4)
    assert log.terminated.tolist() == [False, False, False, False, True]


def test_control_characters_are_spelled_out():
    with pytest.raises(UserError) as error:
        read_log({"action": [0, 1], "reward": ["1", "\x1b[2J\nok"], "obs_\x07": [1, 2]})
    assert str(error.value).isprintable()


def test_a_time_column_is_asked_about_only_where_it_disagrees_with_the_rows():
    columns = {
        "episode": [0, 0],
        "obs": [1, 2],
        "action": [0, 1],
        "reward": [1, 2],
        "terminated": [0, 1],
    }
    assert len(read_log(columns | {"date": ["01/02/2024", "02/01/2024"]})) == 2
    with pytest.raises(UserError, match="step=date"):
        read_log(columns | {"date": ["2024-02-01", "2024-01-02"]})
