"""The `train` stage: train every seed, and write policies and curves."""

import logging
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from qsweep.errors import QsweepError
from qsweep.pipeline.config.schema import Config, training_params
from qsweep.pipeline.files import write_bytes, write_csv, write_json
from qsweep.pipeline.stages.outputs import Folder, claim, resume_folder
from qsweep.pipeline.stages.progress import Progress
from qsweep.pipeline.stages.recording import Recording, tracker_for
from qsweep.pipeline.stages.run_link import RunLink
from qsweep.pipeline.training.checkpoints import Checkpoints
from qsweep.pipeline.training.events import Event, Member, Row
from qsweep.pipeline.training.fingerprint import digest, fingerprint
from qsweep.pipeline.training.job import Job, Record, check_before_training
from qsweep.pipeline.training.policy import policy_bytes
from qsweep.pipeline.training.setting import Setting, make_setting

FORMAT_VERSION = 1
CURVE_COLUMNS = (
    "seed",
    "step",
    "episodes",
    "updates",
    "return",
    "length",
    "loss",
    "max_q",
    "epsilon",
)

logger = logging.getLogger("qsweep")


@dataclass(frozen=True)
class Training:
    """What `train` wrote."""

    policies: dict[int, Path]
    """The policy file of each seed that finished."""
    diverged: dict[int, int]
    """The step at which each other seed was stopped."""
    curves: Path
    """The learning curves, as CSV."""


def policy_path(train_folder: Path, seed: int) -> Path:
    return train_folder / f"seed-{seed}" / "policy.safetensors"


def train(config: Config, out: Folder = "outputs") -> Training:
    """Train a policy for each of `train.seeds`, into `out/train`.

    Called again after an interruption, it carries on from the last checkpoint.

    Raises:
        UserError: The environment cannot be served, or the run would not fit in memory.
        QsweepError: Every seed diverged, the environment failed, or a file could not be written.
    """
    started = time.perf_counter()
    setting = make_setting(config)
    check_before_training(setting)
    members = [Member(index, seed, config) for index, seed in enumerate(config.train.seeds)]
    with claim(out, "train") as folder, tracker_for(config) as tracker:
        resume = resume_folder(out) / "train"
        job = Job(members, _checkpoints(config, resume))
        recording = Recording(tracker, setting, job, members)
        with closing(Progress(job.records)) as progress:

            def observe(event: Event) -> None:
                progress(event)
                recording(event)

            records = job.run(observe)
        result = _write(setting, folder, {member.seed: records[member.id] for member in members})
        if config.tracking.enabled:
            RunLink(job.attempt).save(folder)
        recording.parent.artifact(result.curves, "curves.csv")
        for seed, path in result.policies.items():
            recording.children[seed].artifact(path, path.name)
            recording.children[seed].model(path)
        tracker.flush()
        shutil.rmtree(resume)
        _report_divergence(result)
        took = time.perf_counter() - started
        logger.info(
            "Wrote %s after %.1f s (%.1f s of checkpoints).", folder, took, job.seconds_saving
        )
    return result


def _checkpoints(config: Config, resume: Path) -> Checkpoints:
    folder = resume / digest([training_params(config), fingerprint(config)])
    if any(resume.glob("*/checkpoint-*")) and not folder.exists():
        logger.warning(
            "The params or code have changed since the unfinished run, so this one starts afresh. "
            "The old checkpoint is kept until it finishes."
        )
    return Checkpoints(folder)


def _write(setting: Setting, folder: Path, by_seed: Mapping[int, Record]) -> Training:
    # The summary goes first and comes back last, so that it never vouches for a mixture of runs.
    (folder / "summary.json").unlink(missing_ok=True)
    for stale in folder.glob("seed-*"):
        shutil.rmtree(stale)
    (folder / "episodes.csv").unlink(missing_ok=True)
    params = training_params(setting.config)
    result = Training({}, {}, folder / "curves.csv")
    seeds = []
    for seed, record in by_seed.items():
        seeds.append({"seed": seed, "status": record.status, "step": record.step})
        if record.weights is None:
            result.diverged[seed] = record.step
        else:
            policy = policy_bytes(setting, record.weights)
            result.policies[seed] = policy_path(folder, seed)
            write_bytes(result.policies[seed], policy)
            seeds[-1]["policy_digest"] = digest(policy)
    _write_rows(
        result.curves, CURVE_COLUMNS, [row for one in by_seed.values() for row in one.curve]
    )
    if setting.config.train.log_episodes:
        rows = [{"seed": seed, **row} for seed, one in by_seed.items() for row in one.episodes]
        _write_rows(folder / "episodes.csv", ["seed"], rows)
    write_json(folder / "params.json", params)
    summary = {"format_version": FORMAT_VERSION, "params_digest": digest(params), "seeds": seeds}
    write_json(folder / "summary.json", summary)
    return result


def _write_rows(path: Path, first_columns: Sequence[str], rows: Sequence[Row]) -> None:
    columns = dict.fromkeys([*first_columns, *(name for row in rows for name in row)])
    write_csv(path, list(columns), rows)


def _report_divergence(result: Training) -> None:
    lost = ", ".join(f"seed {seed} at step {step:,}" for seed, step in result.diverged.items())
    if not result.policies:
        raise QsweepError(f"Every seed diverged ({lost}). Try a lower agent.learning_rate.")
    if lost:
        logger.warning("Diverged: %s. Scores will count each at the random policy's.", lost)
