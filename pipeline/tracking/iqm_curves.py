"""The IQM over the curves of seeds that train at different times."""

from collections import defaultdict
from collections.abc import Iterator

from qsweep.pipeline.analysis.statistics import iqm
from qsweep.pipeline.evaluation.scoring import random_score
from qsweep.pipeline.outputs.run_record import Row, RunRecord
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.training.job import CurveRow, Message


def metrics_of(row: Row) -> Row:
    """A row of the curves without its seed and step."""
    return {name: value for name, value in row.items() if name not in ("seed", "step")}


class IqmCurves:
    """The rows of `train.seeds`, each step of which is aggregated once all seeds have passed it."""

    def __init__(self, task: Task) -> None:
        train = task.config.train
        self._task = task
        self._reached = dict.fromkeys(train.seeds, -train.offline_updates)
        """The step of each seed's latest row."""
        self._waiting: dict[int, list[Row]] = defaultdict(list)
        self._ended: set[int] = set()
        self._diverged_at: list[int] = []
        self._random: Row = {}
        """The random policy's scores, which stand in for those of a diverged seed."""

    def add(self, seed: int, message: Message) -> list[tuple[int, Row]]:
        """Take in a seed's message, and return each step that is now complete, with its IQMs."""
        if isinstance(message, CurveRow) and message.row["step"] > self._reached[seed]:
            step = self._reached[seed] = int(message.row["step"])
            self._waiting[step].append(message.row)
        elif isinstance(message, RunRecord) and seed not in self._ended:
            self._end(message)
        return list(self._complete_steps())

    def _end(self, record: RunRecord) -> None:
        self._ended.add(record.seed)
        if record.status != "diverged":
            return
        self._diverged_at.append(record.step)
        # The random policy is played now, between runs, where it cannot touch the state of one.
        scores = {} if self._task.config.train.is_offline else random_score(self._task)
        evaluations = {f"eval_{name}": score for name, score in scores.items()}
        self._random = scores | evaluations

    def _complete_steps(self) -> Iterator[tuple[int, Row]]:
        running = [step for seed, step in self._reached.items() if seed not in self._ended]
        passed = min(running, default=max(self._reached.values()))
        for step in sorted(step for step in self._waiting if step <= passed):
            rows = self._waiting.pop(step)
            # Under an episode budget, one seed's last row falls between the others' rows.
            if len(rows) == sum(last >= step for last in self._reached.values()):
                yield step, self._aggregate(step, rows)

    def _aggregate(self, step: int, rows: list[Row]) -> Row:
        names = dict.fromkeys(name for row in rows for name in metrics_of(row))
        stand_ins = [self._random for diverged_at in self._diverged_at if diverged_at <= step]
        counted = rows + stand_ins
        return {name: iqm([row[name] for row in counted if name in row]) for name in names}
