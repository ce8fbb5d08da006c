"""CSV and JSON lines, plain or gzipped, as batches of rows."""

import csv
import gzip
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from dyna_cpm.core.errors import UserError
from dyna_cpm.data.layout import HEADER_SEARCH, Layout
from dyna_cpm.data.table import Table, check_names

BLOCK = 2**24
"""Characters that are parsed at once, and the most that a line may have."""
SAMPLE = 2**20
SEPARATORS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
TIDY_QUOTES = r'\A(?:(?:"(?:[^"\n]|"")*"|[^"{0}\n]*)(?:[{0}\n]|\z))*\z'


def raw_blocks(path: Path) -> Iterator[bytes]:
    with _opened(path) as file:
        yield from iter(lambda: file.read(SAMPLE), b"")


def csv_batches(path: Path, layout: Layout) -> Iterator[Table]:
    with _as_text(path) as file:
        lines = list(itertools.islice(iter(lambda: file.readline(BLOCK), ""), HEADER_SEARCH))
        skipped, separator, header = _find_header(lines, layout)
        check_names([name for name in header if name])
        last = max((index for index, name in enumerate(header) if name), default=-1)
        named = [pl.col(str(i)).alias(header[i] or f"Unnamed: {i}") for i in range(last + 1)]
        # One column more than the header has, to notice rows that run over.
        schema = {str(index): pl.String for index in range(len(header) + 1)}
        row = skipped + 2
        for block in _blocks(file, "".join(lines[skipped + 1 :])):
            if '"' in block and not pl.Series([block]).str.contains(_tidy(separator))[0]:
                block = _requoted(block, file, separator, len(header), row)
            frame = pl.read_csv(
                f"{separator * len(header)}\n{block}".encode(),
                has_header=False,
                separator=separator,
                schema=schema,
                missing_columns="insert",
                truncate_ragged_lines=True,
            )[1:]
            if len(over := (frame[:, -1].str.strip_chars() != "").arg_true()):
                raise UserError(
                    f"row {row + over[0]} has more cells than the header. "
                    f"Put quotes around values that contain '{separator}'."
                )
            # Files that were joined repeat their header.
            is_header = pl.all_horizontal(pl.col(name) == name for name in header if name)
            frame = frame.select(named)
            table = Table.of(frame, row, separator)
            repeats = frame.select(is_header.fill_null(False)).to_series().to_numpy()
            yield table.take(~repeats) if repeats.any() else table
            row += len(frame)


def json_batches(path: Path) -> Iterator[Table]:
    """One record on each line, or one list of records. The first pass finds every key."""

    def frames() -> Iterator[pl.DataFrame]:
        with _as_text(path) as file:
            if (start := file.read(SAMPLE).lstrip()).startswith("["):
                yield pl.read_json((start + file.read()).encode(), infer_schema_length=None)
                return
            for block in _blocks(file, start):
                yield pl.read_ndjson(block.encode(), infer_schema_length=None)

    empty, row = pl.concat([x.clear() for x in frames()], how="diagonal_relaxed"), 1
    for frame in frames():
        yield Table.of(pl.concat([empty, frame], how="diagonal_relaxed"), row)
        row += len(frame)


def _opened(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _as_text(path: Path) -> IO[str]:
    from charset_normalizer import from_bytes

    # Only a block beyond ASCII tells. A full one may end within a character.
    sample = next((block for block in raw_blocks(path) if not block.isascii()), b"")
    sample = sample.rstrip(bytes(range(128, 256))) if len(sample) == SAMPLE else sample
    matches = from_bytes(sample, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
    if not matches:
        raise UserError("this is not UTF-8, UTF-16 or Windows-1252 text. Save it as 'CSV UTF-8'.")
    encoding = min(matches, key=lambda match: ENCODINGS.index(match.encoding)).encoding
    return io.TextIOWrapper(_opened(path), encoding.replace("utf_8", "utf_8_sig"))


def _blocks(file: IO[str], start: str) -> Iterator[str]:
    """Whole lines, and at least one block."""
    block = start + file.read(BLOCK)
    while True:
        if len(rest := file.readline(BLOCK)) == BLOCK:
            raise UserError(f"a line is over the limit of {BLOCK:,} characters.")
        yield block + rest if rest else block.rstrip("\n")
        if not (block := file.read(BLOCK)):
            return


def _tidy(separator: str) -> str:
    return TIDY_QUOTES.format(separator)


def _requoted(block: str, file: IO[str], separator: str, width: int, first_row: int) -> str:
    """Inch marks, spaces before quotes and cells of several lines, in the form that polars reads.

    A cell that runs past the block is read to its end.
    """
    lines, output = io.StringIO(block).readlines(), io.StringIO()
    reader = csv.reader(itertools.chain(lines, file), delimiter=separator, skipinitialspace=True)
    writer, read = csv.writer(output, delimiter=separator, lineterminator="\n"), 0
    for row, cells in enumerate(reader, first_row):
        later = (line for cell in cells for line in cell.split("\n")[1:])
        if reader.line_num > read + 1 and any(x.count(separator) >= width - 1 > 0 for x in later):
            raise UserError(f"row {row} opens a quote that takes in the next row. Close it.")
        writer.writerow(cells)
        if (read := reader.line_num) >= len(lines):
            break
    return output.getvalue()


def _find_header(lines: list[str], layout: Layout) -> tuple[int, str, list[str]]:
    candidates = [
        (number, separator, [cell.strip() for cell in cells])
        for number, line in enumerate(lines)
        for separator in SEPARATORS
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
        if cells
    ]
    if not any(any(cells) for _, _, cells in candidates):
        raise UserError("the file is empty.")
    if "\0" in lines[0]:
        raise UserError("this is no text, or UTF-16 without its mark. Save it as 'CSV UTF-8'.")
    return max(candidates, key=lambda candidate: layout.fit_of_header(candidate[2]))
