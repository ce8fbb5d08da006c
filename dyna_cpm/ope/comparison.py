"""What `compare` returns."""

from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from dyna_cpm.ope.assessing import Assessed
from dyna_cpm.ope.statements import Conclusion, assumptions, cautions, conclude
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.report import Brief, Listing
from dyna_cpm.reporting.summary import DETAIL, Summary


@dataclass(frozen=True)
class Difference:
    """The first policy's value less the second's."""

    first: str
    second: str
    difference: Estimate
    verdict: Conclusion
    """Of the first, against the second."""


@dataclass(frozen=True, kw_only=True)
class Comparison(Summary):
    values: dict[str, Estimate] = field(metadata=DETAIL)
    differences: list[Difference] = field(metadata=DETAIL)
    """For every pair, in the order in which the policies were given."""
    behavior_value: Estimate
    discount: float = field(metadata=DETAIL)
    episodes: int
    dropped_rows: int = field(metadata=DETAIL)
    assumptions: list[str] = field(metadata=DETAIL)

    @classmethod
    def of(cls, folder: Path, assessed: dict[str, Assessed], discount: float) -> "Comparison":
        values = {name: x.valuation.headline.estimate for name, x in assessed.items()}
        _, engine, _, behavior = next(iter(assessed.values()))
        is_checkable, differences = engine.logger.backdoor != "fitted-behavior", []
        for first, second in combinations(assessed, 2):
            gap = assessed[first].valuation.gain_over(assessed[second].valuation).estimate
            verdict = conclude(values[first], values[second], gap, is_checkable)
            differences.append(Difference(first, second, gap, verdict))

        notes = [_conclusion(values, differences, is_checkable)]
        remarks = {
            name: [*cautions(x.engine, x.valuation), *x.candidate.notes]
            for name, x in assessed.items()
        }
        for remark in dict.fromkeys(x for own in remarks.values() for x in own):
            about = [name for name, own in remarks.items() if remark in own]
            notes.append(remark if len(about) == len(remarks) else f"{', '.join(about)}: {remark}")
        if len(differences) > 1:
            notes.append("Each interval holds on its own. Among many pairs, some will miss.")
        log = engine.logger.log
        return cls(
            folder=folder,
            notes=notes,
            values=values,
            differences=differences,
            behavior_value=behavior.estimate,
            discount=discount,
            episodes=len(log.starts),
            dropped_rows=log.dropped,
            assumptions=assumptions(engine),
        )

    def rows(self) -> list[tuple[str, str]]:
        gaps = [(f"{x.first} - {x.second}", str(x.difference)) for x in self.differences]
        return [*gaps, *((name, str(x)) for name, x in self.values.items()), *super().rows()]

    def brief(self) -> Brief:
        gaps = [[x.first, x.second, str(x.difference), x.verdict] for x in self.differences]
        values = {**self.values, "As logged": self.behavior_value}
        listings = [
            Listing(
                "Differences",
                "The first less the second, episode by episode.",
                ["First", "Second", "Difference", "Verdict on the first"],
                gaps,
            ),
            Listing(
                "Values",
                "Their errors go together, so a difference can be clear where these overlap.",
                ["Policy", "Value"],
                [[name, str(value)] for name, value in values.items()],
            ),
        ]
        basis = f"From {self.episodes:,} episodes. Brackets hold 95% intervals."
        return Brief(self.notes[0], "", [], basis, self.notes[1:], listings)


def _conclusion(
    values: dict[str, Estimate], differences: list[Difference], is_checkable: bool
) -> str:
    best = max(values, key=lambda name: values[name].mean)
    unsettled = [x for x in differences if x.verdict == "not shown" and best in (x.first, x.second)]
    if rivals := [x.second if x.first == best else x.first for x in unsettled]:
        return f"{best} has the highest estimate, but is not shown to beat {', '.join(rivals)}."
    return f"{best} is best" + (
        "." if is_checkable else ", if the logger saw nothing that the log omits."
    )
