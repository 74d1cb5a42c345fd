"""The saved views of MLflow's runs page: which runs one lists, in what order, and what it shows.

MLflow loads 100 runs a page, folded ones included, and draws only those. So each view lists one
kind of run, best first. A saved view is a tag of its experiment, in a form that MLflow's UI
defines and does not document. The browser test holds this module to it.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from qsweep.pipeline.tracking.backend_store import (
    EXPERIMENT_ID,
    NAME_TAG,
    PARENT_TAG,
    RUN_ID,
    SUMMARY_TAG,
)

Chart = dict[str, Any]
"""A chart of a view, as MLflow's UI stores it."""

OVERVIEW = "qsweep"
"""The id of the view that lists an experiment's runs and sweeps."""
SCORE = "final_return"
PAGE_SIZE = 100
TOP_LEVEL = f"tags.`{PARENT_TAG}` IS NULL AND attributes.created > 0"
"""The search for runs that have no parent. Without a comparison, the UI takes it for a name."""
OWN_CHILDREN = f"tags.`{PARENT_TAG}` = '{RUN_ID}'"

_MAX_PARAM_COLUMNS = 40
_MAX_CHARTS_IN_A_ROW = 3
_SUMMARY_PIXELS = 400
_LETTER_PIXELS = 6.5


class View(NamedTuple):
    """A saved view, whose columns and order have the names that `column` gives."""

    id: str
    name: str
    search: str
    order_by: str
    ascending: bool
    columns: Sequence[str]
    sections: Mapping[str, Sequence[Chart]] = {}
    """The charts that come before MLflow's own, by the title of their section."""

    def as_tag(self, milliseconds: int) -> tuple[str, str]:
        """The name and the value of the experiment's tag that holds the view, made at that time."""
        widths = {name: round(_LETTER_PIXELS * len(name)) for name in self.columns}
        state: dict[str, Any] = {
            "searchFilter": self.search,
            "orderByKey": self.order_by,
            "orderByAsc": self.ascending,
            "selectedColumns": self.columns,
            "columnOrder": self.columns,
            "columnWidths": widths | {column("tags", SUMMARY_TAG): _SUMMARY_PIXELS},
        }
        if self.sections:
            state |= self._charts()
        view = {"name": self.name, "createdAt": milliseconds, "state": json.dumps(state)}
        return f"mlflow.sharedViewState.{self.id}", json.dumps(view)

    def _charts(self) -> dict[str, Any]:
        return {
            "runsHiddenMode": "SHOW_ALL",
            "isAccordionReordered": True,
            "compareRunSections": [
                {
                    "uuid": title,
                    "name": title,
                    "display": True,
                    "isReordered": True,
                    "columns": min(len(charts), _MAX_CHARTS_IN_A_ROW),
                }
                for title, charts in self.sections.items()
                if charts
            ],
            "compareRunCharts": [
                {"uuid": f"{title} {place}", "metricSectionId": title, **chart}
                for title, charts in self.sections.items()
                for place, chart in enumerate(charts)
            ],
        }


def column(kind: str, key: str) -> str:
    """The column of a key, whose kind is `metrics`, `params` or `tags`."""
    return f"{kind}.`{key}`"


def parallel_coordinates(params: Sequence[str], metric: str) -> Chart:
    """A chart with a line for each run, which the metric's axis ends and colours."""
    axes = {"selectedParams": params, "selectedMetrics": [metric]}
    return {"type": "PARALLEL", "showAllRuns": True, **axes}


def scatter(kind: str, key: str, metric: str) -> Chart:
    """A chart of a metric against a key, whose kind is `METRIC` or `PARAM`."""
    axes = {"xaxis": {"key": key, "type": kind}, "yaxis": {"key": metric, "type": "METRIC"}}
    return {"type": "SCATTER", "runsCountToCompare": PAGE_SIZE, **axes}


def overview(params: Sequence[Mapping[str, str]], metrics: Sequence[str]) -> View:
    """The view of an experiment's runs and sweeps, with their scores and the params that differ.

    Args:
        params: The params of each of those runs.
        metrics: The names of all their metrics.
    """
    under_conditions = {
        name
        for name in metrics
        if name.startswith(f"{SCORE} on ") and not name.endswith(("_low", "_high"))
    }
    columns = [column("metrics", name) for name in (SCORE, *sorted(under_conditions))]
    columns.append(column("tags", SUMMARY_TAG))
    columns += [column("params", key) for key in _differing(params)[:_MAX_PARAM_COLUMNS]]
    return View(
        id=OVERVIEW,
        name="Runs and sweeps, best first",
        search=TOP_LEVEL,
        order_by=column("metrics", SCORE),
        ascending=False,
        columns=columns,
    )


def _differing(params: Sequence[Mapping[str, str]]) -> list[str]:
    """The training params in which runs differ, with those that set the most runs apart first."""
    values: dict[str, Counter[str]] = defaultdict(Counter)
    for own in params:
        for key, value in own.items():
            if key != "train.seeds" and not key.startswith(("sweep.", "benchmark.")):
                values[key][value] += 1
    apart = {key: counts.total() - max(counts.values()) for key, counts in values.items()}
    return sorted(filter(apart.get, apart), key=lambda key: (-apart[key], key))


def view_link(view_id: str, experiment_id: str = EXPERIMENT_ID, as_charts: bool = False) -> str:
    """The address of a saved view within MLflow's UI, as a table or as charts."""
    return _runs_page(experiment_id, f"viewStateShareKey={view_id}", as_charts)


def children_link() -> str:
    """The address of the charts of the runs that are folded under a run, for its description."""
    # The placeholder of the run's id must stay as it is.
    search = quote(OWN_CHILDREN).replace(quote(RUN_ID), RUN_ID)
    # In the order of their dates, MLflow would fold them away under their parent.
    order = f"orderByKey={quote(column('tags', NAME_TAG))}&orderByAsc=true"
    return _runs_page(EXPERIMENT_ID, f"searchFilter={search}&{order}", as_charts=True)


def _runs_page(experiment_id: str, query: str, as_charts: bool) -> str:
    mode = "&compareRunsMode=CHART" if as_charts else ""
    return f"#/experiments/{experiment_id}/runs?workflowType=machine_learning&{query}{mode}"
