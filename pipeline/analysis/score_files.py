"""Which columns of someone's CSV are the agent, the task, the seed and the score."""

from pathlib import Path

from qsweep.errors import UserError
from qsweep.pipeline.analysis.tables import MissingColumns, Row, read_table

MOST_SCORES = 20_000
OTHER_COLUMN_NAMES = {
    "agent": ("algorithm", "algo", "alg", "method", "model", "agent_name", "exp_name"),
    "task": ("env", "env_id", "env_name", "environment", "game"),
    "seed": ("run", "run_id", "trial", "repeat", "replicate", "random_seed"),
    "score": (
        *("return", "returns", "reward", "mean_return", "mean_reward", "eval_return"),
        *("episodic_return", "episode_return", "final_return", "final_score"),
    ),
}
UNNAMED_TASK = "the task"
OPTIONAL = ["agent", "task"]


def score_rows(path: Path) -> list[Row]:
    try:
        rows = read_table(
            path, [*OPTIONAL, "seed"], ["score"], MOST_SCORES, OTHER_COLUMN_NAMES, OPTIONAL
        )
    except MissingColumns as error:
        if list(error.headings[:3]) != ["r", "l", "t"]:
            raise
        raise UserError(
            f"{path} is a Stable-Baselines3 monitor file, which holds one run's training episodes "
            "(r,l,t). `compare` needs a final score for each seed. Evaluate each seed's last "
            "policy, and give a CSV with a row for each: agent,task,seed,score."
        ) from None
    missing = [column for column in OPTIONAL if column not in rows[0].text]
    for heading in rows[0].others if missing else ():
        cells = [row.others[heading] for row in rows]
        if all(any(map(str.isalpha, cell)) for cell in cells) and 1 < len(set(cells)) < len(cells):
            raise UserError(
                f"{path} has no column {' or '.join(missing)}, but its column {heading} sorts the "
                "rows into groups. Rename it if it is that, or else delete it."
            )
    return rows
