"""What a run's page in MLflow says, above its metrics and params."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote

from qsweep.pipeline.analysis.statistics import Estimate
from qsweep.pipeline.tracking.backend_store import NOTE_TAG, OWN_ARTIFACTS, RUN_ID, SUMMARY_TAG
from qsweep.pipeline.tracking.views import OVERVIEW, children_link, view_link


@dataclass(frozen=True)
class Page:
    """A run's description, and the line that stands for it in the list of runs."""

    summary: str
    paragraphs: Sequence[str] = ()
    report: str = ""
    """The path of its report among its artifacts, if it has one."""
    links: Mapping[str, str] = field(default_factory=dict)
    """Other addresses within MLflow, by their labels."""
    pictures: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The paths of pictures among its artifacts, by the heading that they stand under."""

    def as_tags(self) -> dict[str, str]:
        """The tags that hold it. MLflow reads the description as Markdown."""
        links = {"Open the report": f"{OWN_ARTIFACTS}/{self.report}"} if self.report else {}
        links |= self.links
        links["All runs"] = view_link(OVERVIEW)
        # MLflow folds a long description away, and then only its first line takes clicks.
        blocks = [
            " · ".join(f"[{label}]({address})" for label, address in links.items()),
            f"**{_as_text(self.summary)}**",
            *map(_as_text, self.paragraphs),
        ]
        for heading, paths in self.pictures.items():
            if paths:
                blocks += [f"**{heading}**", " ".join(map(_picture, paths))]
        return {SUMMARY_TAG: self.summary, NOTE_TAG: "\n\n".join(filter(None, blocks))}


def seeds_page(score: Estimate | None, seeds: int) -> Page:
    """The page of a run that has a child for each of its seeds, and this return over them."""
    links = {"Its seeds' curves": children_link()}
    return Page(f"{score or 'No score yet'} on {counted(seeds, 'seed')}", links=links)


def counted(count: int, noun: str) -> str:
    """A number with its noun, such as `1 seed` or `3 seeds`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _as_text(text: str) -> str:
    """The text with Markdown's marks escaped, since a user's names must stay text."""
    return re.sub(r"[\\`*_\[\]<>&]", lambda mark: f"&#{ord(mark[0])};", text)


def _picture(path: str) -> str:
    return f"![](get-artifact?run_uuid={RUN_ID}&path={quote(path)})"
