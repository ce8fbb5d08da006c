"""Writes a command's output: its figures, one self-contained page, and last of all the summary."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from dyna_cpm.core.storage import write_atomically
from dyna_cpm.reporting.summary import Summary


class Exhibit(NamedTuple):
    name: str
    figure: Figure
    caption: str


class Listing(NamedTuple):
    """A table. Users' text goes here, where it is escaped, and not into figures."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]


class Brief(NamedTuple):
    """What leads a page for a reader who has to decide. The rest is then folded away."""

    headline: str
    verdict: str
    figures: list[tuple[str, str, str]]
    """A name, a number and its interval."""
    basis: str
    notes: list[str]
    listings: list[Listing]


def publish(
    summary: Summary,
    title: str,
    exhibits: list[Exhibit],
    listings: Sequence[Listing] = (),
    brief: Brief | None = None,
) -> None:
    images = []
    for exhibit in exhibits:
        png = io.BytesIO()
        exhibit.figure.savefig(png, format="png", dpi=120)
        write_atomically(summary.folder / f"{exhibit.name}.png", png.getvalue())
        images.append((base64.b64encode(png.getvalue()).decode(), exhibit.caption))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or "", "."), autoescape=True
    )
    page = templates.get_template("report.html").render(
        title=title, summary=summary, images=images, listings=listings, brief=brief
    )
    write_atomically(summary.folder / "report.html", page.encode(errors="replace"))
    summary.write()
