import re
from pathlib import Path

import gymnasium
import minari
import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer

import dyna_cpm
from dyna_cpm import UserError
from dyna_cpm.data.layout import Layout
from dyna_cpm.data.reader import read_log

HEADER = "episode,step,obs_place,obs_size,action,reward,terminated,prob_left,prob_right"
ROWS = [
    "2,0,home,1.5,left,0.25,0,0.5,0.5",
    "2,1,far away,2,right,-1200.5,1,0.25,0.75",
    "10,0,home,0.5,right,0,0,0.5,0.5",
    "10,1,far away,3,,,,,",
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


def read(text, **layout):
    Path("log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_log("log.csv", Layout.of(**layout))


def content(log):
    return [
        log.schema.actions,
        log.encoded,
        log.first,
        log.terminated,
        log.action,
        log.reward,
        log.probabilities,
    ]


def test_a_clean_file():
    log = read(CLEAN)
    assert log.schema.actions == ["left", "right"]
    assert log.reward.tolist() == [0.25, -1200.5, 0, 0]
    assert log.valid.tolist() == [True, True, True, False]
    assert log.propensity[:3].tolist() == [0.5, 0.75, 0.5]
    assert log.schema.decode(log.observations, 1) == {"obs_place": "far away", "obs_size": 2}


SAVED = {
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "spaced thousands": CLEAN.replace("1200", "1\u00a0200"),
    "tabs": CLEAN.replace(",", "\t"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "letter case": CLEAN.replace(HEADER, HEADER.title().replace("_", " ")),
    "title and gaps": 'Export, "May\n\n' + CLEAN.replace("\n", "\n,,,,,,,,\n\n"),
    "truth words": CLEAN.replace(",0,0.5,0.5", ",no,0.5,0.5").replace(".5,1,", ".5,TRUE,"),
    "padding": CLEAN.replace(",", " , ").replace("far away", "far\u00a0away"),
    "index column": "," + CLEAN.replace("\n", "\n7,")[:-2],
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "money": CLEAN.replace("-1200.5", '"($1,200.50)"').replace("left,0.25", "left,$0.25"),
    "currency code": CLEAN.replace("-1200.5", "USD -1200.50").replace("left,0.25", "left,USD 0.25"),
    "euros": CLEAN.replace(",", ";")
    .replace(".", ",")
    .replace("1200,5", "1.200,50 €")
    .encode("cp1252"),
    "percent": CLEAN.replace("0.25,0.75", "25%,75%").replace("0.5,0.5", "50%,50%"),
    "joined files": "\n".join([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
    "footer": f"```csv\n{CLEAN}Source: our shop\n```\n",
    "totals": CLEAN + "Total,,,7,,-1200.25,1,,\n",
    "times": re.sub(r"(?m)^(\d+),(\d),", r"\1,2024-03-0\2 09:00:00 UTC,", CLEAN).replace(
        "03-00", "02-29"
    ),
    "day first": CLEAN.replace(",0,home", ",31/01/2024,home").replace(
        ",1,far", ",1/2/2024 9:05,far"
    ),
    "last row not closed": CLEAN.replace(",,,,,", ",left,99,0,0.5,0.5"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(name):
    np.testing.assert_equal(content(read(SAVED[name])), content(read(CLEAN)))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(ROWS))
def test_the_order_of_rows_does_not_matter(rows):
    np.testing.assert_equal(content(read("\n".join([HEADER, *rows]))), content(read(CLEAN)))


def test_the_users_own_names():
    text = "\n".join(["user,t,place,size,choice,profit,done,p_left,p_right", *ROWS])
    columns = "episode=user,step=t,action=choice,reward=profit,terminated=done,prob_=p_"
    log = read(text, columns=columns, observations="place,size")
    np.testing.assert_equal(content(log), content(read(CLEAN)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-1200.5", "NaN", "row 3, column 'reward' is 'NaN'"),
        ("-1200.5", "", "row 3, column 'reward' is empty"),
        ("-1200.5", '"-1200,5"', "row 3, column 'reward' is '-1200,5': other numbers"),
        ("home,0.5", "home,big", "row 4, column 'obs_size' is 'big'"),
        ("home,0.5", "home,inf", "row 4, column 'obs_size' is 'inf'"),
        ("home,0.5", '"home,0.5', "row 4 opens a quote"),
        ("home,0.5", "Home,0.5", "another letter case"),
        ("10,1,", "10,0,", "row 5, column 'step' is '0': its episode has that step twice"),
        (
            "0.25,0.75",
            "0.25,0.5",
            "row 3, column 'prob_left' is '0.25': prob_left to prob_right sum to 0.75",
        ),
        ("0.25,0.75", "1,0", "row 3, column 'prob_right' is '0': but that action was taken"),
        ("left,0.25,0", "left,0.25,1", "row 2, column 'terminated' is '1': its episode goes on"),
        ("left,0.25,0", "left,0.25,maybe", "row 2, column 'terminated' is 'maybe'"),
        ("right,0,", "right.,0,", "Spell each action one way"),
        ("right,0,", "Right,0,", "Spell each action one way"),
        ("left,0.25,", ",0.25,", "row 2, column 'action' is empty"),
        ("far away,2", "far,away,2", "row 3 has more cells than the header"),
        ("reward", "profit", "--columns reward=profit"),
        ("terminated", "done", "--columns terminated=done"),
        ("episode", "user", "--columns episode=user"),
        ("obs_", "", "--observations"),
        ("obs_size", "Obs_Place", "two columns are named"),
        ("prob_right", "note", "none for the action 'right'"),
    ],
)
def test_a_fault_is_named_with_its_place(old, new, message):
    with pytest.raises(UserError, match=f"^log.csv: .*{re.escape(message)}"):
        read(CLEAN.replace(old, new))


def test_a_mark_that_could_mean_thousands_is_not_guessed():
    text = "action;reward\n0;1.250\n1;7\n"
    with pytest.raises(UserError, match="--decimal"):
        read(text)
    assert read(text, decimal=",").reward.tolist() == [1250, 7]
    assert read(text, decimal=".").reward.tolist() == [1.25, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("action,reward,available_0,available_1\n0,1,0,0\n", "row 2.*no action at all"),
        ("action,reward,available_0,available_1\n0,1,0,1\n", "row 2.*that action was taken"),
        ("action,reward\n" + "".join(f"{i / 7},1\n" for i in range(300)), "limit of 256"),
        (
            "obs_id,action,reward\n" + "".join(f"u{i // 2},0,1\n" for i in range(40_002)),
            "limit of 20,000",
        ),
        (CLEAN.encode("utf-16-le"), "Save it as 'CSV UTF-8'"),
        ("", "empty"),
    ],
    ids=["no action", "masked action", "actions", "categories", "utf-16", "empty"],
)
def test_refusals(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_episodes_of_any_length_are_all_kept():
    rows = [f"{n},{t % 2},1,{int(t == n - 1)}" for n in (50, 1, 3) for t in range(n)]
    log = read("\n".join(["episode,action,reward,terminated", *rows]))
    assert np.bincount(log.episode, log.reward).tolist() == [1, 3, 50]


def test_collect_writes_the_same_log_in_every_format():
    logs = []
    for name in ("log.csv", "log.parquet", "log.npz"):
        written = dyna_cpm.collect("gymnasium:Taxi-v4", episodes=12, out=name)
        logs.append(read_log(name))
        assert (len(logs[-1].starts), logs[-1].valid.sum()) == (12, written.env_steps)
    assert (~logs[0].valid).any()
    for log in logs[1:]:
        np.testing.assert_equal(content(log)[:-1], content(logs[0])[:-1])
    with pytest.raises(UserError, match="never overwritten"):
        dyna_cpm.collect("fuzzy-bear", episodes=1, out="log.csv")


def test_collect_records_intent_and_exploration_truly():
    dyna_cpm.collect("fuzzy-bear", episodes=4000, out="log.csv")
    teddy = pl.read_csv("log.csv").filter(obs_state="s1")
    assert set(teddy["intended_action"]) == {0}
    assert teddy["action"].mean() == pytest.approx(0.1, abs=0.02)
    assert teddy["prob_0"].to_numpy() == pytest.approx(0.9)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float64])
def test_arrays_as_observations(dtype):
    grids = (np.arange(24).reshape(4, 2, 3) % 5).astype(dtype)
    np.savez("log.npz", obs_grid=grids, action=np.arange(4) % 2, reward=np.ones(4))
    pl.DataFrame({"obs_grid": grids.tolist(), "action": [0, 1] * 2, "reward": 1.0}).write_parquet(
        "log.parquet"
    )
    for name in ("log.npz", "log.parquet"):
        np.testing.assert_equal(read_log(name).observations["obs_grid"], grids)


def test_an_archive_of_pickles_is_refused():
    np.savez("log.npz", action=np.array([{}]), reward=np.ones(1))
    with pytest.raises(UserError, match="cannot be read"):
        read_log("log.npz")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_data_set_with_dict_observations_and_no_environment(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    spaces = gymnasium.spaces
    episodes = [
        EpisodeBuffer(
            observations={
                "room": np.array([0, 1, 2]),
                "pose": np.float32([[0, 1], [2, 3], [4, 5]]),
            },
            actions=np.array([0, 1]),
            rewards=[0.5, 2.0],
            terminations=[False, terminated],
            truncations=[False, not terminated],
            infos={"intended_action": np.array([0, 1, 1])},
        )
        for terminated in (True, False)
    ]
    observations = spaces.Dict(room=spaces.Discrete(3), pose=spaces.Box(-9, 9, (2,)))
    minari.create_dataset_from_buffers(
        "mine-v0", episodes, observation_space=observations, action_space=spaces.Discrete(2)
    )
    log = read_log("mine-v0")
    assert log.valid.tolist() == [True, True, True, True, False]
    assert log.reward.tolist() == [0.5, 2, 0.5, 2, 0]
    assert log.intended[:2].tolist() == [1, 1]
    as_the_environment_gives_it = log.schema.parse({"room": 2, "pose": [4, 5]})
    np.testing.assert_equal(log.schema.encode(as_the_environment_gives_it, 1)[0], log.encoded[-1])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_id_and_an_episode_that_lacks_an_observation(monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd() / "store"))

    def create(name, observations):
        outcomes = {
            "rewards": [1.0, 2.0],
            "terminations": [False, True],
            "truncations": [False] * 2,
        }
        episode = EpisodeBuffer(
            observations=np.arange(observations), actions=np.arange(2), **outcomes
        )
        space = gymnasium.spaces.Discrete(3)
        minari.create_dataset_from_buffers(
            name, [episode], observation_space=space, action_space=space
        )

    create("shop/whole-v1", 3)
    assert read_log("shop/whole-v1").reward.tolist() == [1, 2]
    create("short-v0", 2)
    with pytest.raises(UserError, match="episode 0 has 2 observations for 2 actions"):
        read_log("short-v0")
    with pytest.raises(UserError, match="minari download other-v0"):
        read_log("other-v0")
