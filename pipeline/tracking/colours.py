"""The colours of runs' curves. MLflow's own choice often gives two runs the same one."""

from colorsys import hls_to_rgb

from mlflow import MlflowClient

from qsweep.pipeline.tracking.store import COLOUR_TAG

_PLACE_TAG = "qsweep.colour_number"
_BLUE, _GOLDEN_ANGLE = 0.58, 0.382
"""In turns of the colour wheel. Steps of the golden angle keep all hues far apart."""


def next_colour(client: MlflowClient, experiment_id: str) -> dict[str, str]:
    """The tags of a new top-level run, whose colour differs from those of the runs before it."""
    query, order = f"tags.`{_PLACE_TAG}` != ''", [f"tags.`{_PLACE_TAG}` DESC"]
    latest = client.search_runs([experiment_id], query, max_results=1, order_by=order)
    place = int(latest[0].data.tags[_PLACE_TAG]) + 1 if latest else 0
    parts = hls_to_rgb((_BLUE + place * _GOLDEN_ANGLE) % 1, (0.42, 0.55)[place // 5 % 2], 0.75)
    colour = "#" + bytes(round(255 * part) for part in parts).hex()
    return {_PLACE_TAG: f"{place:06}", COLOUR_TAG: colour}
