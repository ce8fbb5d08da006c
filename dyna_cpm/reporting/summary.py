"""What a command returns, prints and writes to summary.json."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

from dyna_cpm.core.errors import printable
from dyna_cpm.core.storage import write_json
from dyna_cpm.reporting.estimates import Estimate

DETAIL = {"detail": True}
"""Metadata of a field that is stored but left out of the table."""


@dataclass(frozen=True, kw_only=True)
class Summary:
    folder: Path = field(compare=False, metadata=DETAIL)
    """Where the output is. It is not stored, so that the folder can move."""
    notes: list[str] = field(default_factory=list, metadata=DETAIL)
    """What a reader should know first, in sentences."""

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "folder"}

    def write(self) -> None:
        write_json(self.folder / "summary.json", self.to_dict())

    def rows(self) -> list[tuple[str, str]]:
        return list(_rows(self, ""))

    def __str__(self) -> str:
        rows = self.rows()
        width = max(len(name) for name, _ in rows)
        table = [f"{name:<{width}}  {text}" for name, text in rows]
        assumed = [f"Assumes: {sentence}" for sentence in getattr(self, "assumptions", [])]
        lines = [*self.notes, *table, *assumed, f"Saved in {self.folder}"]
        return "\n".join(map(printable, lines))


def _rows(record: Any, prefix: str) -> Iterator[tuple[str, str]]:
    for entry in fields(record):
        name, value = prefix + entry.name, getattr(record, entry.name)
        if entry.metadata.get("detail") or value is None:
            continue
        if is_dataclass(value) and not isinstance(value, Estimate):
            yield from _rows(value, f"{name}.")
        elif isinstance(value, dict):
            for key, inner in value.items():
                yield from _rows(inner, f"{prefix}{key}.")
        else:
            yield name, f"{value:.7g}" if isinstance(value, float) else str(value)
