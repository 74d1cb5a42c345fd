"""The page of one run: its score beside the baselines, its findings, its curves and a video."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from qsweep.pipeline.analysis.pages import write_page
from qsweep.pipeline.diagnosis.chart import BOTTOM, LEFT, RIGHT, TOP, chart_of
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
"""By title, the columns of the curves with their labels, and how to read the panel."""


def write_report(
    path: Path,
    rows: Sequence[Row],
    returns: Sequence[Row],
    levels: Mapping[str, float],
    video: bytes | None,
    **values: Any,
) -> None:
    """`returns` are the rows of the first panel, in which diverged seeds count too."""
    panels = {}
    for title, (columns, advice) in PANELS.items():
        shown, lines = (returns, levels) if title == "Return" else (rows, {})
        if chart := chart_of(shown, columns, lines, is_log="loss" in columns):
            panels[title] = chart, advice
    source = video and "data:video/mp4;base64," + base64.b64encode(video).decode()
    area = LEFT, RIGHT, TOP, BOTTOM
    write_page(path, "diagnosis/report.html", panels=panels, area=area, video=source, **values)
