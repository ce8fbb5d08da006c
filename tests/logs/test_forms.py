"""One table, in every form that people keep it in."""

import datetime
import decimal
import gzip
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dyna_cpm import UserError
from dyna_cpm.data import sources, text_files
from dyna_cpm.data.layout import Layout
from dyna_cpm.data.reader import read_log

START = datetime.datetime(2024, 1, 30, 9, 30)


def table():
    rng, rows = np.random.default_rng(0), 60
    return pl.DataFrame(
        {
            "episode": np.arange(rows) // 3,
            "step": [START + datetime.timedelta(hours=9 * row) for row in range(rows)],
            "obs_city": rng.choice(
                ["Zürich", 'the "Hub", east', "two\nlines", None], rows
            ).tolist(),
            "obs_age": [None if row % 7 == 0 else 20 + row % 11 for row in range(rows)],
            "obs_score": rng.normal(size=rows).round(12) * 1e-3,
            "obs_member": [None if row % 9 == 0 else row % 2 == 0 for row in range(rows)],
            "obs_joined": [
                START.date() - datetime.timedelta(40 * (row // 6)) for row in range(rows)
            ],
            "action": rng.choice([0, 5, 10], rows),
            "reward": rng.normal(size=rows).round(2),
            "terminated": np.arange(rows) % 3 == 2,
        }
    )


def saved(name, content):
    Path(name).write_bytes(content)
    return name


def written(name, method):
    getattr(table(), method)(name)
    return name


def parts():
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    for index, part in enumerate(table().iter_slices(5)):
        part.write_parquet(f"parts/part-{index}.parquet")
    return "parts"


def partitioned():
    table().write_parquet("hive", partition_by="action")
    return "hive"


def sheet_with_a_title():
    import xlsxwriter

    with xlsxwriter.Workbook("book.xlsx") as book:
        book.add_worksheet("About").write_row(0, 0, ["Exported", "in May"])
        (sheet := book.add_worksheet("Data")).write(0, 0, "Campaign")
        table().write_excel(book, sheet, position="B3")
    return "book.xlsx"


FORMS = {
    "lazy polars": lambda: table().lazy(),
    "pandas": lambda: table().to_pandas(),
    "pandas, nullable": lambda: table().to_pandas().convert_dtypes(),
    "pandas, objects": lambda: table().to_pandas().astype(object),
    "pandas, indexed": lambda: table().to_pandas().set_index(["episode", "step"]),
    "pandas, categorical": lambda: (
        table().to_pandas().astype({"obs_city": "category", "action": "category"})
    ),
    "pandas, from CSV": lambda: pd.read_csv(
        written("log.csv", "write_csv"), float_precision="round_trip"
    ),
    "CSV, from pandas": lambda: saved("log.csv", table().to_pandas().to_csv(na_rep="NA").encode()),
    "arrow": lambda: table().to_arrow(),
    "columns": lambda: table().to_dict(as_series=False),
    "parquet": lambda: written("log.parquet", "write_parquet"),
    "parts": parts,
    "partitioned": partitioned,
    "csv": lambda: written("log.csv", "write_csv"),
    "gzip": lambda: saved("log.csv.gz", gzip.compress(table().write_csv().encode())),
    "json lines": lambda: written("log.jsonl", "write_ndjson"),
    "json lines, gzip": lambda: saved(
        "log.jsonl.gz", gzip.compress(table().write_ndjson().encode())
    ),
    "json": lambda: written("log.json", "write_json"),
    "xlsx": sheet_with_a_title,
    "windows-1252": lambda: saved("log.csv", table().write_csv().encode("cp1252")),
    "utf-16": lambda: saved("log.txt", table().write_csv(separator="\t").encode("utf-16")),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_batched", [False, True])
def test_every_form_gives_one_log(form, is_batched, monkeypatch):
    expected = read_log(table())
    if is_batched:
        monkeypatch.setattr(sources, "BATCH_CELLS", 70)
        monkeypatch.setattr(text_files, "BLOCK", 400)
        monkeypatch.setattr(text_files, "HEADER_SEARCH", 3)
    log = read_log(FORMS[form]())
    assert log.schema.actions == [0, 5, 10]
    assert "Zürich" in log.schema.features[1].categories
    for name in ("encoded", "first", "terminated", "action", "reward", "labels"):
        np.testing.assert_array_equal(getattr(log, name), getattr(expected, name), name)


def test_an_accent_late_in_a_file_decides_its_encoding(monkeypatch):
    monkeypatch.setattr(text_files, "SAMPLE", 64)
    text = "obs_city,action,reward\n" + "Bern,a,1\n" * 50 + "Genève,b,2\n"
    for encoding in ("utf-8", "cp1252"):
        log = read_log(saved("log.csv", text.encode(encoding)))
        assert log.schema.features[0].categories == ["Bern", "Genève"]


@pytest.mark.parametrize(
    "waits",
    [
        pl.Series([90_000, 86_401_000]).cast(pl.Duration("ms")),
        pl.Series([90 * 10**9, 86_401 * 10**9]).cast(pl.Duration("ns")),
        np.array([90, 86_401], "timedelta64[s]"),
        ["0:01:30", "24:00:01"],
        ["0 days 00:01:30", "1 days 00:00:01"],
        ["PT1M30S", "P1DT1S"],
    ],
)
def test_durations_are_seconds(waits):
    log = read_log({"obs_wait": waits, "action": [0, 1], "reward": waits})
    assert log.reward.tolist() == log.observations["obs_wait"].tolist() == [90, 86_401]


@pytest.mark.parametrize(
    "ids",
    [
        pa.array([uuid.UUID(int=x).bytes for x in (7, 7, 2**127)], pa.uuid()),
        pa.array([decimal.Decimal(2**100 + x) for x in (0, 0, 1)], pa.decimal128(38, 0)),
        pa.array([1, 1, 2], pa.duration("s")),
    ],
)
def test_unusual_ids(ids):
    prices = [[decimal.Decimal("1.25"), decimal.Decimal(row)] for row in range(3)]
    columns = {
        "episode": ids,
        "group": ids,
        "obs": prices,
        "action": [0, 1, 0],
        "reward": [1, 2, 3],
    }
    for source in (pa.table(columns), pa.table(columns).to_pandas()):
        log = read_log(source, Layout.of(last_row_ends=True))
        assert sorted(np.bincount(log.episode, log.reward)) == [3, 3]
        assert log.terminated.sum() == 2
        assert sorted(log.observations["obs"].tolist()) == [[1.25, 0], [1.25, 1], [1.25, 2]]


def test_wildcards_match_only_columns_with_no_other_part():
    frame = table().rename(lambda name: name.removeprefix("obs_"))
    names = [f.name for f in read_log(frame, Layout.of(observations="*")).schema.features]
    assert names == ["age", "city", "joined", "member", "score"]
    assert len(read_log(frame, Layout.of(observations="*e,city")).schema.features) == 3
    with pytest.raises(UserError, match="terminated=done"):
        read_log(frame.rename({"terminated": "done"}), Layout.of(observations="*"))


def test_something_that_is_no_table():
    with pytest.raises(UserError, match="a list is no table"):
        read_log([1, 2])


@pytest.mark.skipif(sys.platform != "linux", reason="Limits memory as Linux does.")
def test_too_many_rows_are_refused_before_they_are_loaded():
    with gzip.open("long.csv.gz", "wb", compresslevel=1) as file:
        file.write(b"action,reward\n" + b"0,1\n" * (sources.MAX_ROWS + 1))
    program = """
from dyna_cpm.app.cli import main
assert main(["improve", "long.csv.gz"]) == 2
print(next(x for x in open("/proc/self/status") if x.startswith("VmHWM")).split()[1])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "limit of 50,000,000 rows" in done.stderr
    assert int(done.stdout) < 500_000
