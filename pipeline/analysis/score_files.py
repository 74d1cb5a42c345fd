"""Reads CSV files of scores, as other tools and spreadsheets write them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from qsweep.errors import UserError
from qsweep.pipeline.analysis.agent_scores import MAX_SCORES, AgentScores
from qsweep.pipeline.analysis.tables import Row, read_table
from qsweep.pipeline.spreadsheets.header import MissingColumns

OTHER_COLUMN_NAMES = {
    "agent": ("algorithm", "algo", "alg", "method", "model", "agent_name", "exp_name"),
    "task": ("env", "env_id", "env_name", "environment", "game"),
    "seed": ("run", "run_id", "trial", "repeat", "replicate", "random_seed"),
    "score": (
        "return",
        "returns",
        "reward",
        "mean_return",
        "mean_reward",
        "eval_return",
        "episodic_return",
        "episode_return",
        "final_return",
        "final_score",
    ),
}
UNNAMED_TASK = "the task"
UNFINISHED = ("crashed", "failed", "killed", "running", "scheduled", "pending", "preempted")
OPTIONAL = ["agent", "task"]


def score_rows(path: Path, metric: str = "return") -> list[Row]:
    """Read a CSV of scores, with each row's number under the key `score`.

    The scores are those of the column that `metric` names, unless that is the default.
    """
    column = "score" if metric == "return" else metric
    try:
        rows = read_table(
            path,
            text=[*OPTIONAL, "seed"],
            numbers=[column],
            max_rows=MAX_SCORES,
            other_names=OTHER_COLUMN_NAMES,
            optional=OPTIONAL,
            check=_refuse_unfinished,
        )
    except MissingColumns as error:
        if list(error.nearest.headings[:3]) == ["r", "l", "t"]:
            raise UserError(
                f"{path} is a Stable-Baselines3 monitor file, which holds one run's training "
                "episodes (r,l,t). `compare` needs a final score for each seed. Evaluate each "
                "seed's last policy, and give a CSV with a row for each: agent,task,seed,score."
            ) from None
        raise UserError(f"{error} --metric names the column of scores.") from None
    missing = [column for column in OPTIONAL if column not in rows[0].text]
    if missing and (heading := _grouping_column(rows)) is not None:
        raise UserError(
            f"{path} has no column {' or '.join(missing)}, but its column {heading} sorts the "
            "rows into groups. Rename it if it is that, or else delete it."
        )
    return [replace(row, numbers={"score": row.numbers[column]}) for row in rows]


def _grouping_column(rows: Sequence[Row]) -> str | None:
    """The first unused column whose words sort the rows into groups, as agents or tasks would."""
    for heading in rows[0].others:
        cells = [row.others[heading] for row in rows]
        are_words = all(any(map(str.isalpha, cell)) for cell in cells)
        if are_words and 1 < len(set(cells)) < len(cells):
            return heading
    return None


def _refuse_unfinished(rows: Mapping[str, Mapping[str, str]]) -> None:
    """Refuse a table that lists runs which have not finished.

    An export of W&B or MLflow lists every run, with whatever it had last logged.
    """
    unfinished = [
        f"{place} ({cell})"
        for place, cells in rows.items()
        for heading in ("state", "status")
        if (cell := cells.get(heading, "").casefold()) in UNFINISHED
    ]
    if unfinished:
        raise UserError(
            f"These runs have no final score: {'; '.join(unfinished[:10])}. Let them finish, or "
            "run them again. To delete the rows of failed runs may flatter their agent."
        )


def read_reference(path: Path) -> dict[str, tuple[float, float]]:
    """The random and human scores, by task in lower case."""
    reference: dict[str, tuple[float, float]] = {}
    for row in read_table(path, ["task"], ["random", "human"], MAX_SCORES):
        task = row.text["task"]
        ends = (row.numbers["random"], row.numbers["human"])
        if reference.setdefault(task.casefold(), ends) != ends:
            raise UserError(f"{row.place}: {task} is listed earlier with other scores.")
    return reference


def read_scores(
    path: Path, file_name: str, metric: str, agents: dict[str, AgentScores], warnings: list[str]
) -> None:
    """Add a CSV's scores to `agents`. `file_name` names the agent if no column does."""
    repeats = []
    failed = Counter[str]()
    for row in score_rows(path, metric):
        name = row.text.get("agent", file_name)
        task = row.text.get("task", UNNAMED_TASK)
        seed = seed_label(row.text["seed"])
        score = row.numbers["score"]
        seeds = agents.setdefault(name, AgentScores()).scores.setdefault(task, {})
        if seed in seeds:
            if seeds[seed] != score:
                raise UserError(
                    f"{row.place}: {name} on {task} already has the score {seeds[seed]:g} for "
                    f"seed {seed}. Give one row per training run, with its mean over episodes, "
                    "and name the columns that tell runs apart agent, task and seed."
                )
            repeats.append(row.place)
        seeds[seed] = score
        failed[f"{name} on {task}"] += row.others.get("failed") == "1"
    for cell, count in (+failed).items():
        warnings.append(
            f"{path}: {count} run(s) of {cell} failed, and count as random play or worse."
        )
    if repeats:
        warnings.append(f"Left out {len(repeats)} repeated row(s), the first at {repeats[0]}.")


def seed_label(cell: str) -> str:
    """A seed in its plainest form, since a spreadsheet may write 7 as 07 or 7.0."""
    whole = re.fullmatch(r"0*(\d+?)([.,]0{1,2})?", cell)
    return whole[1] if whole else cell
