"""The table by task, as data for the report and as Markdown and LaTeX."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pylatexenc.latexencode import unicode_to_latex

from qsweep.pipeline.analysis.statistics import Estimate, format_score
from qsweep.pipeline.benchmark.summary import BenchmarkSummary


class Entry(NamedTuple):
    """One score in the table, as text."""

    score: str
    interval: str = ""
    is_highest: bool = False


class Table(NamedTuple):
    """The table of final returns, with a column for each agent and one for random play."""

    heading: list[str]
    tasks: list[tuple[str, list[Entry]]]
    """The name and entries of each task's row."""
    totals: list[tuple[str, list[Entry]]]
    """The name and entries of each row that pools the tasks."""
    caption: str


def table_of(summary: BenchmarkSummary) -> Table:
    """The table of a benchmark: a row for each task, and one for the pooled normalised scores."""
    tasks = []
    for task, outcomes in summary.by_task.items():
        iqms = {agent: outcome.iqm for agent, outcome in outcomes.items()}
        tasks.append((task, _entries(iqms, summary.random[task])))
    pooled = {agent: totals.estimates["iqm"] for agent, totals in summary.comparison.agents.items()}
    return Table(
        heading=["Task", *summary.agents, "Random"],
        tasks=tasks,
        totals=[("Normalised", _entries(pooled, None))],
        caption=_caption(summary),
    )


def _caption(summary: BenchmarkSummary) -> str:
    seeds = len(summary.config.seeds)
    noun = "seeds" if seeds > 1 else "seed"
    caption = (
        f"Final return, as the interquartile mean (IQM) over {seeds} {noun}, with its 95% interval."
    )
    if len(summary.agents) > 1:
        caption += " The highest IQM of each row is in bold, which is no test of significance."
    caption += f" The last row pools the tasks' normalised scores: {summary.normalisation}"
    if summary.failures:
        caption += (
            f" {len(summary.failures)} of the runs failed. Each counts as its cell's worst run, or "
            "as random play if that is lower."
        )
    return caption


def _entries(by_agent: Mapping[str, Estimate | None], random: float | None) -> list[Entry]:
    """A row's entries: each agent's IQM, and then random play's return."""
    values = [iqm.value for iqm in by_agent.values() if iqm]
    entries = []
    for iqm in by_agent.values():
        score, _, interval = str(iqm or "failed").partition(" ")
        is_highest = iqm is not None and len(values) > 1 and iqm.value == max(values)
        entries.append(Entry(score, interval, is_highest))
    return [*entries, Entry("" if random is None else format_score(random))]


def _cells(
    rows: list[tuple[str, list[Entry]]], escape: Callable[[str], str], entry: Callable[[Entry], str]
) -> list[list[str]]:
    """The rows as text, with `escape` formatting a row's name and `entry` each of its scores."""
    return [[escape(task), *map(entry, entries)] for task, entries in rows]


def markdown(table: Table) -> str:
    """The table in Markdown, with its caption below."""

    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$:@]", r"\\\g<0>", text)

    def entry(cell: Entry) -> str:
        score = f"**{cell.score}**" if cell.is_highest else cell.score
        return f"{score} {cell.interval}".strip()

    rule = ["---"] + ["---:"] * (len(table.heading) - 1)
    rows = [
        list(map(escape, table.heading)),
        rule,
        *_cells(table.tasks + table.totals, escape, entry),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{table.caption}\n"


def latex(table: Table) -> str:
    """The table as a LaTeX `table*` in the style of booktabs."""

    def escape(text: str) -> str:
        # Cyrillic stays as it is, since its macros exist only where the letters work too.
        parts = re.split(r"([\u0400-\u052f]+)", text)
        parts[::2] = [unicode_to_latex(part, unknown_char_warning=False) for part in parts[::2]]
        escaped = "".join(parts)
        # LaTeX's default font would print a dash for either of these.
        escaped = escaped.replace("|", r"\textbar{}").replace("--", "-{}-")
        # Without braces, a row's leading [ or * would be taken for an option of the rule before it.
        return f"{{{escaped}}}" if escaped.startswith(("[", "*")) else escaped

    def entry(cell: Entry) -> str:
        score = cell.score.replace("-", "$-$")
        interval = cell.interval.replace("-", "$-$")
        if cell.is_highest:
            score = rf"\textbf{{\boldmath {score}}}"
        return rf"{score} {{\scriptsize {interval}}}" if interval else score

    def lines(rows: list[list[str]]) -> list[str]:
        return [rf"    {' & '.join(row)} \\" for row in rows]

    body = [r"    \toprule", *lines([list(map(escape, table.heading))])]
    for rows in filter(None, (table.tasks, table.totals)):
        body += [r"    \midrule", *lines(_cells(rows, escape, entry))]
    return "\n".join(
        [
            r"% This needs \usepackage{booktabs}, and for some accents \usepackage[T1]{fontenc}.",
            r"\begin{table*}",
            r"  \centering\small",
            rf"  \caption{{{escape(table.caption)}}}\smallskip",
            rf"  \begin{{tabular}}{{l{'r' * (len(table.heading) - 1)}}}",
            *body,
            r"    \bottomrule",
            r"  \end{tabular}",
            "\\end{table*}\n",
        ]
    )
