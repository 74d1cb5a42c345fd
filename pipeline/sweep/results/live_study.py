"""`live.db`: an Optuna study of the runs so far, for optuna-dashboard to follow."""

import logging
import sqlite3
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import optuna
from optuna.trial import TrialState

from qsweep.files import refuse_to_overwrite, replacing
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.sweep.constraints import constraint_values
from qsweep.pipeline.sweep.points import Points
from qsweep.pipeline.sweep.results.study import Shown, new_study
from qsweep.pipeline.sweep.sampling import quietly
from qsweep.pipeline.sweep.search import Observer
from qsweep.pipeline.sweep.trials import Trial

APPLICATION_ID = b"qswp"
"""What SQLite's header holds, from byte 68, in a live study that qsweep wrote."""

logger = logging.getLogger("qsweep")


def _is_live_study(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as content:
        return content.read(72)[68:] == APPLICATION_ID
    return False


class LiveStudy(Observer):
    """Writes each proposal to an Optuna study as it starts and ends.

    Optuna lets no finished trial change, so each further seed in a race is a trial of its own
    here. Its attribute `trial` is the number that qsweep's files have.
    """

    def __init__(self, file: Path, config: Config) -> None:
        refuse_to_overwrite([file], [file] if _is_live_study(file) else [])
        self._file = file
        self._config = config
        points = Points(config)
        self._shown = Shown(points.space, [points.start(), *points.guesses()])
        self._opened = ExitStack()
        self._study: optuna.Study | None = None
        self._has_failed = False
        self._steps: deque[Callable[[optuna.Study], None]] = deque()
        """What has happened and is not yet written."""
        self._running: dict[tuple[int, tuple[int, ...]], optuna.Trial] = {}

    def started(self, trial: Trial, seeds: Sequence[int]) -> None:
        self._steps.append(partial(self._ask, trial, seeds))

    def ended(self, trial: Trial, seeds: Sequence[int]) -> None:
        if not seeds:
            self.started(trial, seeds)
        self._steps.append(partial(self._tell, trial, seeds))

    @quietly()
    def write(self) -> None:
        """Bring the file up to date. A sweep that trains nothing never needs to."""
        if self._has_failed or not self._steps:
            return
        try:
            self._study = self._study or self._open()
            while self._steps:
                self._steps.popleft()(self._study)
        except Exception as error:
            self._has_failed = True
            logger.warning("%s is no longer kept up to date: %s", self._file, error)

    def _open(self) -> optuna.Study:
        with replacing(self._file) as new, closing(sqlite3.connect(new)) as database:
            database.execute(f"PRAGMA application_id = {int.from_bytes(APPLICATION_ID)}")
        database = self._opened.enter_context(closing(sqlite3.connect(self._file)))
        database.execute("PRAGMA synchronous = OFF")  # The next call writes it anew anyway.
        study = self._opened.enter_context(new_study(database, self._config.sweep))
        logger.info("To follow the trials: optuna-dashboard sqlite:///%s", self._file.as_posix())
        return study

    def _ask(self, trial: Trial, seeds: Sequence[int], study: optuna.Study) -> None:
        attributes = {"trial": trial.number, "seeds": list(seeds), "cost": trial.cost}
        study.enqueue_trial(self._shown.params(trial.point), attributes)
        asked = study.ask(self._shown.distributions(trial.point))
        self._running[trial.number, tuple(seeds)] = asked

    def _tell(self, trial: Trial, seeds: Sequence[int], study: optuna.Study) -> None:
        asked = self._running.pop((trial.number, tuple(seeds)))
        own = replace(trial, seeds=[seed for seed in trial.seeds if seed.seed in seeds])
        for step, value in own.curve:
            asked.report(value, step)
        for name, value in constraint_values(self._config.sweep, own).items():
            asked.set_constraint(name, value)
        asked.set_user_attr("metrics", own.metrics)
        asked.set_user_attr("note", own.note)
        study.tell(asked, own.value, TrialState[own.state])

    def close(self) -> None:
        """Close the file, and leave it for a look at a sweep that was stopped."""
        self._opened.close()

    def remove(self) -> None:
        """Delete the file, since the finished study has taken its place."""
        self.close()
        with suppress(OSError):  # On Windows, a dashboard may hold it.
            self._file.unlink()
