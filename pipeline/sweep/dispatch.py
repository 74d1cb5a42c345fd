"""Sharing a round of trials among the workers, and keeping what they finish."""

import math
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from qsweep.errors import QsweepError, UserError
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.schema import Config, training_params
from qsweep.pipeline.sweep.executors import Executor
from qsweep.pipeline.sweep.pruning import Bar
from qsweep.pipeline.sweep.trials import SeedResult, read_record, write_record
from qsweep.pipeline.sweep.work import Piece, Reply, Task, perform
from qsweep.pipeline.training.assembly import choose_device, trains_alone
from qsweep.pipeline.training.fingerprint import digest, fingerprint
from qsweep.pipeline.training.job import batch_key
from qsweep.pipeline.training.memory import members_that_fit
from qsweep.pipeline.training.setting import make_setting

Results = list[list[SeedResult]]


def split(configs: Mapping[int, Config], workers: int, keep_whole: bool) -> list[list[Piece]]:
    """Even shares of what can train in one batch. Pruning needs a trial's seeds kept together."""
    alike: dict[str, list[tuple[int, Sequence[int]]]] = defaultdict(list)
    for trial, config in configs.items():
        seeds = config.train.seeds
        parts = [seeds] if keep_whole else [(seed,) for seed in seeds]
        alike[batch_key(config)] += [(trial, part) for part in parts]
    total = sum(map(len, alike.values()))
    shares = []
    for units in alike.values():
        count = min(math.ceil(workers * len(units) / total), len(units))
        if trains_alone(make_setting(configs[units[0][0]])):
            count = len(units)
        for index in range(count):
            share: dict[int, list[int]] = defaultdict(list)
            for trial, part in units[
                index * len(units) // count : (index + 1) * len(units) // count
            ]:
                share[trial] += part
            shares.append(
                [
                    Piece(trial, with_values(configs[trial], {"train.seeds": own}))
                    for trial, own in share.items()
                ]
            )
    return shares


class Dispatcher:
    """Without an executor, it works in this process."""

    def __init__(self, executor: Executor | None, folder: Path) -> None:
        self._executor, self._folder = executor, folder

    def train(self, configs: Mapping[int, Config], bar: Bar) -> dict[int, list[SeedResult]]:
        """Each trial's results, in the order of its seeds."""
        if not configs:
            return {}
        settings = [make_setting(config) for config in configs.values()]
        workers = self._executor.workers if self._executor else 1
        is_here = self._executor is None or self._executor.is_this_machine
        if is_here:
            workers = min(workers, *map(members_that_fit, settings))
        needs_gpu = any(choose_device(setting) == "cuda" for setting in settings)
        shares = split(configs, workers, keep_whole=bool(bar))
        folders = [self._folder_of(share, bar) for share in shares]
        tasks = {
            folder: Task(
                pieces=share,
                bar=bar,
                share_of_memory=1 / workers,
                fingerprint=fingerprint(share[0].config),
                checkpoints=folder / "checkpoints" if is_here else None,
            )
            for share, folder in zip(shares, folders, strict=True)
            if not (folder / "results.json").exists()
        }
        for index, results in self._perform(list(tasks.values()), workers, needs_gpu):
            folder = list(tasks)[index]
            write_record(folder / "results.json", results)
            shutil.rmtree(folder / "checkpoints", ignore_errors=True)
        by_trial: dict[int, list[SeedResult]] = defaultdict(list)
        for share, folder in zip(shares, folders, strict=True):
            for piece, own in zip(
                share, read_record(folder / "results.json", Results), strict=True
            ):
                by_trial[piece.trial] += own
        return by_trial

    def _folder_of(self, share: Sequence[Piece], bar: Bar) -> Path:
        work = [[one.trial, training_params(one.config), fingerprint(one.config)] for one in share]
        return self._folder.resolve() / digest([work, bar])

    def _perform(
        self, tasks: Sequence[Task], workers: int, needs_gpu: bool
    ) -> Iterator[tuple[int, Results]]:
        if self._executor is None:
            yield from enumerate(map(perform, tasks))
            return
        requests = [task.model_dump_json() for task in tasks]
        for index, text in self._executor.run(requests, workers, needs_gpu):
            reply = Reply.model_validate_json(text)
            if reply.error:
                raise (UserError if reply.is_user_error else QsweepError)(reply.error)
            yield index, reply.results

    def forget(self) -> None:
        """Call it once what `train` returned is stored."""
        shutil.rmtree(self._folder, ignore_errors=True)
