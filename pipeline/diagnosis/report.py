"""The page of one run: its score beside the baselines, its findings, its curves and a video."""

import base64
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from qsweep.pipeline.analysis.curves import by_step
from qsweep.pipeline.analysis.pages import write_page
from qsweep.pipeline.analysis.statistics import iqm
from qsweep.pipeline.config.keys import params_in_force
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.diagnosis.chart import BOTTOM, LEFT, RIGHT, TOP, chart_of
from qsweep.pipeline.diagnosis.remedies import DEFAULTS
from qsweep.pipeline.outputs.run_record import Row

PANELS = {
    "Return": (
        {"eval_return": "greedy", "return": "with exploration"},
        "Both should rise. A wide gap that lasts means that exploration is costly.",
    ),
    "Q against what was earned": (
        {"max_q": "best Q", "discounted_return": "discounted return"},
        "They should come close as exploration ends. A Q that climbs away is diverging.",
    ),
    "Share of steps": (
        {
            "nonzero_rewards": "with a reward",
            "top_action_share": "with the commonest action",
            "epsilon": "at random",
        },
        "Without rewards there is nothing to learn, and one action throughout is a trivial policy.",
    ),
    "Action gap": (
        {"action_gap": "best Q minus second best"},
        "Where it is far smaller than the errors in Q, noise picks the action.",
    ),
    "Dormant units": (
        {"dormant_units": "share of hidden units"},
        "Many units that never fire point to a high learning rate or to unscaled inputs.",
    ),
    "Loss and gradient": (
        {"loss": "loss", "grad_norm": "norm of the gradient"},
        "Neither need fall, but steady growth over many powers of ten is divergence.",
    ),
}
"""The panels by title: the columns of the curves with their labels, and how to read them."""


def changed_params(config: Config, features: Collection[str]) -> dict[str, Any]:
    """The training params that have an effect and are not the defaults, but for task and seeds."""
    return {
        key: value
        for key, value in params_in_force(config, features).items()
        if value != DEFAULTS.get(key) and key not in ("env.id", "train.seeds")
    }


def write_report(
    path: Path,
    rows: Sequence[Row],
    returns: Sequence[Row],
    levels: Mapping[str, float],
    video: bytes | None,
    **values: Any,
) -> None:
    """Write a run's report as one HTML file.

    Args:
        rows: The rows of the learning curves.
        returns: The rows of the first panel, in which diverged seeds count too.
        levels: The baselines' returns by name, which the first panel shows as lines.
        video: The content of an MP4 file to embed.
        values: The template's other variables.
    """
    panels = {}
    for title, (columns, advice) in PANELS.items():
        if title == "Return":
            chart = chart_of(returns, columns, levels, is_log=False)
        else:
            chart = chart_of(rows, columns, {}, is_log="loss" in columns)
        if chart:
            panels[title] = chart, advice
    source = f"data:video/mp4;base64,{base64.b64encode(video).decode()}" if video else None
    area = LEFT, RIGHT, TOP, BOTTOM
    _, evaluations = by_step(returns, "eval_return")
    write_page(
        path,
        "diagnosis/report.html",
        panels=panels,
        area=area,
        video=source,
        curve_end=iqm(evaluations[-1]) if evaluations else None,
        **values,
    )
