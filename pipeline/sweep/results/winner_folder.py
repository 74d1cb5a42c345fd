"""`sweep/winner`: the winner's runs, as an output folder that needs no more training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from qsweep.files import write_text
from qsweep.pipeline.cache.identity import fingerprint
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.config.write import params_text
from qsweep.pipeline.evaluation.trained_policies import read_train_folder
from qsweep.pipeline.outputs import manifest
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.run_record import RunRecord
from qsweep.pipeline.stages.scores import Scores
from qsweep.pipeline.stages.train import write_train_folder
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import Trial
from qsweep.pipeline.task.task import Task


@dataclass(frozen=True)
class WinnerRuns:
    """The winner's runs on one task."""

    task: Task
    records: Sequence[RunRecord]


def runs_of(winner: Trial, trial_runner: TrialRunner) -> dict[str, WinnerRuns]:
    """The runs behind a trial's seeds, by task."""
    seeds = [seed.seed for seed in winner.seeds]
    runs = {}
    for name in trial_runner.tasks:
        config, _ = trial_runner.scored_config(name, winner.point, seeds)
        task = trial_runner.experiment.task(config)
        runs[name] = WinnerRuns(task, trial_runner.records(winner.point, name, seeds))
    return runs


def write_winner(folder: Path, runs: Mapping[str, WinnerRuns], heading: str) -> None:
    """Write the params, policies and scores. Each of `sweep.tasks` has a numbered folder."""
    for number, (name, own) in enumerate(runs.items(), start=1):
        outputs = Outputs(folder / f"task-{number}" if name else folder)
        task = own.task
        config = task.config
        without_sweep = with_values(config, {"sweep": {}, "benchmark": {}})
        title = f"{heading} On the task {name}." if name else heading
        write_text(outputs.root / "params.yaml", params_text(without_sweep, title))
        write_train_folder(task, outputs, fingerprint(task, config.train.seeds), own.records)
        _vouch_for(outputs.train, outputs.summary)
        if any(record.policy for record in own.records):
            Scores.play(read_train_folder(config, outputs, task.session)).write(outputs)
            _vouch_for(outputs.evaluate, outputs.provenance)


def _vouch_for(folder: Path, main_file: Path) -> None:
    """Give the folder a manifest of its own, so that its stage may replace the files."""
    manifest.write(folder, filter(Path.is_file, folder.rglob("*")), main_file.name)
