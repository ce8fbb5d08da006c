"""From a table to a report, to decisions and to a file that runs without this package."""

import json
import re
import subprocess
import sys
from pathlib import Path

import dm_env
import numpy as np
import onnxruntime
import polars as pl
import pytest
from campaign import ACTIONS, campaign, customers, effects, probabilities, real_value
from users_envs import Doors

import dyna_cpm
from dyna_cpm import UserError
from dyna_cpm.app.cli import main
from dyna_cpm.data import sources

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "stored"
NEW = customers(20_000, seed=9)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    made = {}

    def run(**flags):
        if (key := str(flags)) not in made:
            made[key] = dyna_cpm.improve(campaign(), out=tmp_path_factory.mktemp("run"), **flags)
        return made[key]

    return run


def exported(run):
    file = dyna_cpm.export(run, out="policy.onnx").file
    return onnxruntime.InferenceSession(str(file))


def feed(table):
    return {
        x.name: (x.fill_null("") if x.dtype == pl.String else x.cast(pl.Float64)).to_numpy()
        for x in table.iter_columns()
    }


def test_missing_features_are_learned_from(runs):
    policy = dyna_cpm.load_policy(runs().folder)
    value = real_value(policy, NEW)
    assert runs().predicted_value.low < value < runs().predicted_value.high
    assert value > 0.95 * effects(NEW).max(1).mean()
    for gap in (None, np.nan, "", "n/a"):
        assert policy.act({"age": 70, "income": gap, "noise": 0, "region": None}) == "mail"
    assert policy.act({"age": 70, "income": "$9,000.00", "noise": None, "region": "west"}) == "none"


def test_rows_of_any_library_and_whole_tables_agree(runs):
    policy, table = dyna_cpm.load_policy(runs().folder), NEW[:3000]
    expected, frame = probabilities(policy.decide(table)), table.to_pandas()
    for row in range(0, 3000, 150):
        forms = (
            table[row],
            frame.iloc[row],
            next(frame[row:].itertuples()),
            table.row(row, named=True),
        )
        for form in forms:
            assert policy.step(None, form)[0].probabilities == pytest.approx(expected[row])
    decided = policy.decide(frame.set_axis(range(3000, 0, -1)))
    assert decided.index[0] == 3000
    np.testing.assert_array_equal(decided.filter(like="prob_"), expected)
    assert policy.decide(table.to_arrow()).column_names[-4:] == [
        "action",
        *(f"prob_{x}" for x in ACTIONS),
    ]


def test_novel_rows_get_the_fallback(runs):
    table = NEW[:3].with_columns(
        obs_income=9000.0,
        obs_age=pl.Series([25.0, 1e6, 25.0]),
        obs_region=pl.Series(["north", "north", "moon"]),
    )
    assert dyna_cpm.decide(runs().folder, table, out="out.parquet").fallback_rows == 2
    found = probabilities(pl.read_parquet("out.parquet"))
    assert found[0].tolist() == pytest.approx([1, 0, 0])
    assert found[1:] == pytest.approx(np.full((2, 3), 1 / 3), abs=0.1)


def test_the_command_keeps_every_cell_and_runs_no_formula(runs):
    table = campaign(4).with_columns(id=pl.Series(["007", "=1+1", "-5", "@home"]))
    table.write_csv("in.csv", separator=";")
    assert main(["decide", str(runs().folder), "in.csv", "--out", "out.csv"]) == 0
    written = pl.read_csv("out.csv", infer_schema=False)
    assert written["id"].to_list() == ["007", "'=1+1", "-5", "'@home"]
    assert written["logged_action"].to_list() == table["action"].to_list()
    assert main(["decide", str(runs().folder), "in.csv", "--out", "out.csv"]) == 2
    with pytest.raises(UserError, match="needs the observation column 'obs_age'"):
        dyna_cpm.decide(runs().folder, table.drop("obs_age"), out="other.csv")
    assert sorted(x.name for x in Path().iterdir()) == ["in.csv", "out.csv"]


@pytest.mark.parametrize("batch", [10**6, 90])
def test_memory_follows_each_episode_wherever_its_rows_are(batch, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_CELLS", batch)
    rng, policy = np.random.default_rng(0), dyna_cpm.load_policy(STORED / "v4" / "history")
    rows = [
        {"episode": episode, "step": step, "obs_sign": rng.choice(["left", "right", "blank"])}
        for episode in range(40)
        for step in range(1 + episode % 5)
    ]
    shuffled = pl.DataFrame(rows).sample(fraction=1, shuffle=True, seed=0)
    decided = policy.decide(shuffled)
    assert decided[:, :3].equals(shuffled)
    for episode in decided.sort("step").partition_by("episode"):
        memory = executed = None
        for row in episode.iter_rows(named=True):
            decision, memory = policy.step(memory, row, executed)
            assert decision.probabilities == pytest.approx([row["prob_0"], row["prob_1"]])
            executed = row["action"]
    with pytest.raises(UserError, match="remembers each episode"):
        policy.decide(shuffled.drop("episode"))


def test_plain_rows_keep_their_episode():
    policy = dyna_cpm.load_policy(STORED / "v4" / "history")
    for episode, (sign, answer) in enumerate([("left", 0), ("right", 1), ("left", 0)]):
        policy.act({"episode": episode, "obs_sign": sign})
        assert policy.act({"episode": episode, "obs_sign": "blank"}) == answer


def test_an_agent_decides_for_a_table():
    policy = dyna_cpm.load_policy(STORED / "v4" / "table")
    decided = policy.decide({"obs_state": [0, 3]})
    for state, found in zip([0, 3], probabilities(decided), strict=True):
        assert found == pytest.approx(policy.step(None, state)[0].probabilities)


@pytest.mark.parametrize("flags", [{}, {"rules": 5}, {"budget": "call=0.2"}])
def test_the_exported_policy_is_the_same(runs, flags):
    table = pl.concat(
        [
            NEW[:3000],
            NEW[:2].with_columns(obs_age=1e9),
            NEW[:2].with_columns(obs_region=pl.lit("moon")),
        ]
    )
    (found,) = exported(runs(**flags).folder).run(None, feed(table))
    expected = probabilities(dyna_cpm.load_policy(runs(**flags).folder).decide(table))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def observations_of(run, rng):
    if run == "v2/masked":
        return Doors(int(rng.integers(99))).reset().observation
    if run.endswith("grid"):
        return rng.random((10, 10, 4)) < 0.1
    if run.endswith("table"):
        return int(rng.integers(5))
    features = dyna_cpm.load_policy(STORED / run).ensemble.schema.features
    return {x.name: rng.choice(x.categories) if x.categories else rng.normal() for x in features}


@pytest.mark.parametrize(
    "run",
    [
        "v1/grid",
        "v2/grid",
        "v2/masked",
        "v4/table",
        "v1/log",
        "v3/features",
        "v4/counts",
        "v4/history",
    ],
)
def test_exported_memory_is_the_same(run):
    rng, session, policy = (
        np.random.default_rng(0),
        exported(STORED / run),
        dyna_cpm.load_policy(STORED / run),
    )
    assert json.loads(session.get_modelmeta().custom_metadata_map["actions"]) == policy.actions
    kinds = {
        "float": np.float32,
        "double": float,
        "int64": np.int64,
        "bool": bool,
        "string": object,
    }
    inputs = {x.name: x for x in session.get_inputs()}
    given = {
        "previous_action": -1,
        "memory": np.zeros(inputs["memory"].shape[1] if "memory" in inputs else 0),
    }
    given, memory = given | {name: True for name in inputs if name.startswith("available_")}, None
    for _ in range(4):
        seen = observations_of(run, rng)
        given |= seen if isinstance(seen, dict) else {"observation": seen}
        given |= {f"senses_{index}": x for index, x in enumerate(given.get("senses", ()))}
        batch = {
            name: np.array([given[name]] * 2, kinds[x.type[7:-1]]) for name, x in inputs.items()
        }
        found, *rest = session.run(None, batch)
        decision, memory = policy.step(memory, dm_env.transition(0.0, seen))
        assert found[1] == pytest.approx(decision.probabilities, abs=1e-5)
        given |= {"previous_action": policy.actions.index(decision.action)}
        given |= {"memory": rest[0][1]} if rest else {}


def test_the_exported_file_needs_no_jax(runs):
    exported(runs().folder)
    program = """
import sys
sys.modules["jax"] = sys.modules["dyna_cpm"] = None
import numpy as np, onnxruntime
row = {"obs_age": [25.0], "obs_income": [np.nan], "obs_noise": [0.0], "obs_region": ["north"]}
session = onnxruntime.InferenceSession("policy.onnx")
assert session.run(None, {k: np.array(x) for k, x in row.items()})[0][0, 0] > 0.99
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_budget_is_kept_and_spent_where_it_earns_most(runs):
    result = runs(budget="call=0.2")
    policy, worth = dyna_cpm.load_policy(result.folder), effects(NEW)
    assert (policy.decide(NEW)["action"] == "call").mean() == pytest.approx(0.2, abs=0.02)
    without = worth[:, 1:].max(1)
    best = without.mean() + np.sort(worth[:, 0] - without)[-len(NEW) // 5 :].sum() / len(NEW)
    assert real_value(policy, NEW) > 0.93 * best
    assert result.predicted_value.low < real_value(policy, NEW) < result.predicted_value.high


def test_rules_are_the_policy_and_keep_the_gain(runs):
    result, logged = runs(rules=5), effects(NEW).mean()
    full, ruled = (real_value(dyna_cpm.load_policy(x.folder), NEW) for x in (runs(), result))
    assert ruled - logged > 0.9 * (full - logged)
    assert result.predicted_value.low < ruled < result.predicted_value.high
    assert len(result.rules) <= 5

    def follows(row):
        for rule in result.rules:
            premise, action = rule.split(": ")
            test = re.sub(r"(\w+) is missing", r"\1 != \1", premise.removeprefix("If "))
            test = re.sub(r"(\w+) is not missing", r"\1 == \1", test)
            test = re.sub(r"(obs_\w+)([^()]*) or missing\)", r"\1\2 or \1 != \1)", test)
            test = test.replace(" is not ", " != ").replace(" is ", " == ")
            if premise == "Otherwise" or eval(test, row):
                return action

    decided = dyna_cpm.load_policy(result.folder).decide(NEW[:500]).fill_null(np.nan)
    assert [follows(row) for row in decided.iter_rows(named=True)] == decided["action"].to_list()


def test_the_report_leads_with_the_verdict(runs):
    page = (runs().folder / "report.html").read_text()
    front = page[: page.index("<details>")]
    order = [
        "Improved",
        "Gain per decision",
        "What the policy does",
        "What drives it",
        "One action",
    ]
    assert sorted(order, key=front.index) == order
    assert "claim" not in front
    assert "discount" not in page[: page.index("<img")] + str(runs())
    assert set(list(runs().drivers)[:2]) == {"obs_age", "obs_income"}
    assert runs().changes.agreement > 0.9
    for constant in runs().constant_actions:
        truth = effects(NEW)[:, ACTIONS.index(constant.action)].mean()
        assert constant.value.mean == pytest.approx(truth, abs=0.05)


def test_compare_pairs_its_policies(runs):
    def young(seen):
        return "call" if seen["obs_age"] < 50 else "none"

    def younger(seen):
        return "call" if seen["obs_age"] < 47 else "none"

    result = dyna_cpm.compare(runs().folder, young, younger, "always=none", log=campaign(seed=1))
    age, call = NEW["obs_age"].to_numpy(), effects(NEW)[:, 0]
    truth = {
        "young": np.mean(call * (age < 50)),
        "younger": np.mean(call * (age < 47)),
        "always=none": 0,
    }
    truth[str(runs().folder)] = real_value(dyna_cpm.load_policy(runs().folder), NEW)
    for pair in result.differences:
        assert pair.difference.mean == pytest.approx(
            truth[pair.first] - truth[pair.second], abs=0.05
        )
        assert pair.verdict == "improved"
    assert result.values["young"].low < result.values["younger"].high
    assert result.notes[0] == f"{runs().folder} is best."


def test_the_worked_example(capsys):
    page = (ROOT / "docs" / "decisions.md").read_text()
    example = page.split("```python\n")[1].split("```")[0]
    assert len([line for line in example.splitlines() if line]) < 10
    exec(example, names := {})
    assert names["result"].dropped_rows > 0
    assert (names["result"].folder / "report.html").is_file()
    assert len(names["decisions"]) == len(names["trial"])
    assert names["result"].rules[-1] in capsys.readouterr().out
