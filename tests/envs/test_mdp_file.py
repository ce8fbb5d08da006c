import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import CASES

from dyna_cpm import UserError
from dyna_cpm.envs.mdp_file import read_mdp

BEAR = (CASES / "avoid-fuzzy-bear.json").read_text()


def edited(place, value):
    content = target = json.loads(BEAR)
    for key in place[:-1]:
        target = target[key]
    target[place[-1]] = value
    return json.dumps(content)


def read(text, encoding="utf-8"):
    Path("mdp.json").write_text(text, encoding=encoding)
    return read_mdp(Path("mdp.json"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (edited(["transitions", 0, 1, 3], 0.9), "transitions[0][1] sums to 0.9"),
        (edited(["transitions", 0, 1], [-1, 2, 0, 0, 0]), "transitions[0][1][0] is -1"),
        (edited(["transitions", 2, 0], [0, 1]), "transitions[2][0] has 2 entries"),
        (edited(["transitions"], []), "transitions must be nested lists"),
        (edited(["rewards", 1, 0], float("nan")), "rewards[1][0] is NaN"),
        (edited(["rewards", 1, 0], "1"), 'rewards[1][0] is "1"'),
        (edited(["rewards", 1, 0], 10**400), "rewards[1][0] is 1000"),
        (edited(["rewards", 1], 0), "rewards[1] is 0; it must be a list of 2"),
        (edited(["start", 0], 0.5), "start sums to 0.5"),
        (edited(["terminal"], [0]), "state 0 is terminal"),
        (edited(["terminal"], [5]), "terminal[0] is 5"),
        (edited(["terminal"], [False] * 4 + [True]), "terminal[0] is false"),
        (edited(["discount"], 1.5), "discount is 1.5"),
        (edited(["horizon"], 2.5), "horizon is 2.5"),
        (edited(["horizn"], 2), "Did you mean 'horizon'?"),
        (edited(["behavior", "intent", 1], [1, 1]), "behavior.intent[1] sums to 2"),
        (BEAR.replace('"horizon"', '"discount"'), "'discount' appears twice"),
        ('{"start": [1]}', "lacks the key 'transitions'"),
        (BEAR[:100], "line 1, column"),
        ("[]", "must be a JSON object"),
        ("[" * 100_000, "JSON"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_is_named_with_its_place(text, message):
    with pytest.raises(UserError, match=f"^mdp.json.*{re.escape(message)}"):
        read(text)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (BEAR, "utf-8-sig"),
        (BEAR.replace("],", "],\r\n"), "utf-16"),
        (edited(["transitions", 4], [[0] * 5] * 2), "utf-8"),
        (edited(["transitions", 0, 0], [0, 0.49999, 0.49999, 0, 0]), "utf-8"),
        (edited(["terminal"], [4.0]), "utf-8"),
    ],
    ids=["byte-order mark", "windows", "blank terminal rows", "rounded", "float index"],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(text, encoding):
    clean, mdp = read(BEAR), read(text, encoding)
    for table in ("probability", "reward", "ends", "start"):
        np.testing.assert_allclose(getattr(mdp, table), getattr(clean, table))
