"""The colours of runs' curves. MLflow's own choice often gives two runs the same one."""

from mlflow import MlflowClient

from qsweep.pipeline.tracking.store import COLOUR_TAG

_PLACE_TAG = "qsweep.colour_number"
_COLOURS = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd"),
    *("#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf"),
)
"""Matplotlib's. MLflow's charts show the latest ten runs, so ten colours are enough."""


def next_colour(client: MlflowClient, experiment_id: str) -> dict[str, str]:
    """The tags of a new top-level run, whose colour differs from those of the runs before it."""
    query, order = f"tags.`{_PLACE_TAG}` != ''", [f"tags.`{_PLACE_TAG}` DESC"]
    latest = client.search_runs([experiment_id], query, max_results=1, order_by=order)
    place = int(latest[0].data.tags[_PLACE_TAG]) + 1 if latest else 0
    return {_PLACE_TAG: f"{place:06}", COLOUR_TAG: _COLOURS[place % len(_COLOURS)]}
