"""What a trial came to, how trials rank, and the file that holds them."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from qsweep.errors import UserError
from qsweep.files import write_text
from qsweep.pipeline.analysis.baselines import AgainstBaseline
from qsweep.pipeline.analysis.statistics import Estimate, Verdict, iqm
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.diagnosis.finding import Finding
from qsweep.pipeline.formats import VERSIONS, check_version
from qsweep.pipeline.formats.outputs import upgrade_sweep_records
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.run_record import Row

Curve = list[tuple[int, float]]
"""The sweep's metric at each periodic evaluation, by step."""


def curve_of(metric: str, rows: Sequence[Row]) -> Curve:
    """A metric's evaluation curve, from the rows of a run's learning curves."""
    return [(int(row["step"]), row[f"eval_{metric}"]) for row in rows if f"eval_{metric}" in row]


def metric_on(metric: str, task: str) -> str:
    """The name of a metric on one of `sweep.tasks`, or on the params' own nameless task."""
    return f"{metric} on {task}" if task else metric


@dataclass(frozen=True)
class SeedResult:
    """The result of training one point with one seed."""

    seed: int
    status: Literal["finished", "diverged", "pruned"]
    """How its training ended. With `sweep.tasks`, it has diverged only if it did on every task."""
    score: float | None
    """The final metric: the random policy's if it diverged, and None if it was pruned."""
    curve: Curve
    tasks: dict[str, "SeedResult"] = field(default_factory=dict)
    """The result on each of `sweep.tasks`, from which `TaskScales` makes the score and curve."""
    metrics: dict[str, float] = field(default_factory=dict)
    """Every metric of the final evaluation. With `sweep.tasks`, each is named by `metric_on`."""


@dataclass(frozen=True)
class Trial:
    """One point of the space, with the results of its seeds. Trial 0 is the starting params."""

    number: int
    point: dict[str, Any]
    seeds: list[SeedResult] = field(default_factory=list)
    refusal: str = ""
    """Why it was not trained, if it was not."""
    estimate: float | None = None
    """How good a race's model of all runs takes it to be. Higher is better, and 0 is average."""
    failure: str = ""
    """The error that ended one of its runs, if any did. It then has no seeds."""
    conditions: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The condition that it was scored under on each task, if it changes the environment."""
    cost: float | None = None
    """The compute of one of its seeds, as a multiple of the starting params'."""
    excess: float = 0.0
    """How far its metrics lie outside `sweep.constraints`, or 0 if they meet them."""

    @property
    def state(self) -> str:
        """The state under Optuna's name for it: COMPLETE, PRUNED or FAIL."""
        statuses = {seed.status for seed in self.seeds}
        if "pruned" in statuses:
            return "PRUNED"
        return "COMPLETE" if "finished" in statuses else "FAIL"

    @property
    def scores(self) -> list[float]:
        return [seed.score for seed in self.seeds if seed.score is not None]

    @cached_property
    def value(self) -> float | None:
        """The IQM of its seeds' scores, or None unless it is complete."""
        return iqm(self.scores) if self.state == "COMPLETE" else None

    @property
    def is_feasible(self) -> bool:
        """Whether it has a value, and meets the constraints."""
        return self.value is not None and not self.excess

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The IQM over its seeds of each metric of the evaluation."""
        names = self.seeds[0].metrics if self.seeds else {}
        return {
            name: iqm([seed.metrics[name] for seed in self.seeds])
            for name in names
            if all(name in seed.metrics for seed in self.seeds)
        }

    @cached_property
    def curve(self) -> Curve:
        """The IQM over the seeds that were evaluated at each step."""
        curves = [dict(seed.curve) for seed in self.seeds]
        steps = sorted({step for curve in curves for step in curve})
        return [(step, iqm([curve[step] for curve in curves if step in curve])) for step in steps]

    @property
    def note(self) -> str:
        """What went wrong with the trial or cut it short, or an empty string."""
        if self.state == "PRUNED":
            return f"stopped at step {self.curve[-1][0]:,}"
        diverged = sum(seed.status == "diverged" for seed in self.seeds)
        if diverged:
            return f"{diverged} of {len(self.seeds)} seeds diverged"
        return self.refusal or self.failure


def total_cost(trials: Sequence[Trial]) -> float:
    """The compute of all these trials' runs, in runs of the starting params."""
    return sum((trial.cost or 0) * len(trial.seeds) for trial in trials)


def ranked(trials: Sequence[Trial], sign: int) -> list[Trial]:
    """The trials in order, best first.

    Those that meet the constraints come first, and then those that are nearest to meeting them.
    Of two with one value, that with the better curve on average learned sooner, and comes first. A
    race goes by its estimates, since the value of a single seed may be luck.

    Args:
        sign: 1 if a higher score is better, and -1 if a lower one is.
    """
    # A trial's curve is of the environment that it was trained in.
    curves_compare = not any(trial.conditions for trial in trials)

    def standing(trial: Trial) -> tuple[float, ...]:
        curve = trial.curve if curves_compare else []
        curve_mean = statistics.fmean([value for _, value in curve] or [0])
        state = ("COMPLETE", "PRUNED", "FAIL").index(trial.state)
        scores = (trial.estimate or 0, sign * (trial.value or 0), sign * curve_mean)
        return state, trial.excess, *(-score for score in scores), trial.number

    return sorted(trials, key=standing)


def places(trials: Sequence[Trial], sign: int) -> dict[int, int]:
    """Each trial's rank, by its number. The winner's is 1."""
    return {trial.number: place for place, trial in enumerate(ranked(trials, sign), start=1)}


@dataclass(frozen=True)
class EarlierSweep:
    """The runs of one of `sweep.learn_from`."""

    source: str
    """The id or folder that names the earlier sweep in `sweep.learn_from`."""
    trials: list[Trial]
    """The earlier trials that have a value, with their points in the new sweep's space."""
    winner: dict[str, Any]
    """The point of the earlier sweep's best trial."""
    is_same_task: bool
    """Whether its scores can stand beside the new ones, as only searched keys differ."""


Ending = Literal["limit", "converged", "used up", "time"]
"""Why a search ended: at its budget, with nothing to gain, with no point left, or by the clock."""
Decision = Literal["keep", "promote"]
"""Whether to keep the starting params, or to promote the winner."""


@dataclass(frozen=True)
class Records:
    """What is stored of a sweep, which is enough to write its report and to promote a trial."""

    params: dict[str, Any]
    """The starting params, whole."""
    trials: list[Trial]
    tested: list[Trial] = field(default_factory=list)
    """The starting params and the winner, with the results of the test seeds if `has_test`."""
    has_test: bool = True
    """Whether the test was made. If not, `tested` has the results of the tuning seeds."""
    ending: Ending = "limit"
    """Why the search ended. It is also `time` if the time limit has shortened the test."""
    cheapest: int | None = None
    """The number of the cheapest trial that is as good as the winner."""
    earlier: list[EarlierSweep] = field(default_factory=list)
    """The runs of the sweeps that this one has learned from."""
    name: str = ""
    """What MLflow and `qsweep runs` call the sweep."""
    baselines: dict[str, dict[str, dict[int, float]]] = field(default_factory=dict)
    """The baselines' scores, by task, name and test seed."""
    baseline_metrics: dict[str, dict[str, dict[int, dict[str, float]]]] = field(
        default_factory=dict
    )
    """All the baselines' metrics, by task, name, test seed and metric."""
    findings: dict[str, list[Finding]] = field(default_factory=dict)
    """The winner's diagnosis on each task, if it tied with most trials or trails a baseline."""
    no_verdict: str = ""
    """Why the winner and the starting params cannot be compared, if they cannot."""


def write_records(path: Path, records: Records) -> None:
    """Store the records as JSON, with the version of their format."""
    content = TypeAdapter(Records).dump_python(records, mode="json")
    stored = {"format_version": VERSIONS["sweep records"], "content": content}
    write_text(path, json.dumps(stored) + "\n")


def read_records(outputs: Outputs) -> Records:
    """Read the records of the sweep in an output folder, upgrading those of an older format."""
    if not outputs.sweep_records.is_file():
        raise UserError(
            f"There is no sweep in {outputs.root}. Run `qsweep sweep`, or give its --out."
        )
    return read_records_file(outputs.sweep_records)


def read_records_file(path: Path) -> Records:
    """Read a records.json, in whichever folder it lies."""
    try:
        stored = json.loads(path.read_bytes())
        version = stored["format_version"]
        check_version("sweep records", version, path)
        content = upgrade_sweep_records(version, stored["content"], path.with_name("result.json"))
        return TypeAdapter(Records).validate_python(content)
    except UserError:
        raise
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{path} is damaged. Delete it and run `qsweep sweep` again.") from None


@dataclass(frozen=True)
class SweepResult:
    """What `sweep` found."""

    winner: int
    """The number of the best trial. Trial 0 is the starting params."""
    config: Config
    """The winner's params, ready for `train`."""
    score: Estimate
    """The winner's IQM on the test seeds, with its 95% interval. See `has_test`."""
    start_score: Estimate
    """The starting params' IQM on the test seeds, with its 95% interval."""
    verdict: Verdict
    """The winner against the starting params. Its `word` is better, worse or cannot tell."""
    decision: Decision
    """Whether to `keep` the starting params, or to `promote` the winner."""
    trials: list[dict[str, Any]]
    """Each trial's number, state, value, swept keys, seeds, rank, cost, metrics and any note."""
    report: Path
    baselines: dict[str, dict[str, AgainstBaseline]] = field(default_factory=dict)
    """The verdict on the winner, by task and baseline. A sweep's only task has an empty name."""
    advice: list[str] = field(default_factory=list)
    """What the trials and the winner's diagnosis suggest for the next sweep."""
    has_test: bool = True
    """Whether the test seeds were trained. If not, the scores are those of the tuning seeds."""
    cost: float = 1.0
    """The compute of one of the winner's runs, as a multiple of the starting params'."""
    constraints: dict[str, str] = field(default_factory=dict)
    """Whether the winner has `met` or `broken` each constraint, or else `cannot tell`."""
