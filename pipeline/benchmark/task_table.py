"""The table by task, as data for the report and as Markdown and LaTeX."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pylatexenc.latexencode import unicode_to_latex

from qsweep.pipeline.analysis.statistics import Estimate, format_score
from qsweep.pipeline.benchmark.summary import BenchmarkSummary


class Entry(NamedTuple):
    score: str
    interval: str = ""
    is_highest: bool = False


class Table(NamedTuple):
    heading: list[str]
    tasks: list[tuple[str, list[Entry]]]
    totals: list[tuple[str, list[Entry]]]
    caption: str


def table_of(summary: BenchmarkSummary) -> Table:
    tasks = [
        (task, _entries({a: outcome.iqm for a, outcome in outcomes.items()}, summary.random[task]))
        for task, outcomes in summary.by_task.items()
    ]
    caption = (
        f"Final return, as the interquartile mean (IQM) over {len(summary.config.seeds)} "
        f"seed{'s' * (len(summary.config.seeds) > 1)}, with its 95% interval."
    )
    if len(summary.agents) > 1:
        caption += " The highest IQM of each row is in bold, which is no test of significance."
    found = {agent: one.estimates["iqm"] for agent, one in summary.comparison.agents.items()}
    totals = [("Normalised", _entries(found, None))]
    caption += f" The last row pools the tasks' normalised scores: {summary.normalisation}"
    if summary.failures:
        caption += (
            f" {len(summary.failures)} of the runs failed. Each counts as its cell's worst run, or "
            "as random play if that is lower."
        )
    return Table(["Task", *summary.agents, "Random"], tasks, totals, caption)


def _entries(by_agent: Mapping[str, Estimate | None], random: float | None) -> list[Entry]:
    values = [found.value for found in by_agent.values() if found]
    entries = []
    for found in by_agent.values():
        score, _, interval = str(found or "failed").partition(" ")
        is_highest = found is not None and len(values) > 1 and found.value == max(values)
        entries.append(Entry(score, interval, is_highest))
    return [*entries, Entry("" if random is None else format_score(random))]


def _cells(
    rows: list[tuple[str, list[Entry]]], name: Callable[[str], str], entry: Callable[[Entry], str]
) -> list[list[str]]:
    return [[name(task), *map(entry, entries)] for task, entries in rows]


def markdown(table: Table) -> str:
    def name(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$:@]", r"\\\g<0>", text)

    def entry(cell: Entry) -> str:
        return f"{f'**{cell.score}**' if cell.is_highest else cell.score} {cell.interval}".strip()

    rule = ["---", *["---:"] * (len(table.heading) - 1)]
    rows = [list(map(name, table.heading)), rule, *_cells(table.tasks + table.totals, name, entry)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{table.caption}\n"


def latex(table: Table) -> str:
    def name(text: str) -> str:
        # Cyrillic stays as it is, since its macros exist only where the letters work too.
        parts = re.split(r"([\u0400-\u052f]+)", text)
        parts[::2] = [unicode_to_latex(part, unknown_char_warning=False) for part in parts[::2]]
        escaped = "".join(parts)
        # LaTeX's default font would print a dash for either of these.
        escaped = escaped.replace("|", r"\textbar{}").replace("--", "-{}-")
        # Without braces, a row's leading [ or * would be taken for an option of the rule before it.
        return f"{{{escaped}}}" if escaped.startswith(("[", "*")) else escaped

    def entry(cell: Entry) -> str:
        score, interval = (text.replace("-", "$-$") for text in cell[:2])
        score = rf"\textbf{{\boldmath {score}}}" if cell.is_highest else score
        return rf"{score} {{\scriptsize {interval}}}" if interval else score

    def lines(rows: list[list[str]]) -> list[str]:
        return [rf"    {' & '.join(row)} \\" for row in rows]

    body = [r"    \toprule", *lines([list(map(name, table.heading))])]
    for rows in filter(None, (table.tasks, table.totals)):
        body += [r"    \midrule", *lines(_cells(rows, name, entry))]
    return "\n".join(
        [
            r"% This needs \usepackage{booktabs}, and for some accents \usepackage[T1]{fontenc}.",
            r"\begin{table*}",
            r"  \centering\small",
            rf"  \caption{{{name(table.caption)}}}\smallskip",
            rf"  \begin{{tabular}}{{l{'r' * (len(table.heading) - 1)}}}",
            *body,
            r"    \bottomrule",
            r"  \end{tabular}",
            "\\end{table*}\n",
        ]
    )
