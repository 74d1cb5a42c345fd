"""Deciding what one command may take from the store, and recording what it has used."""

import json
import logging
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from qsweep.errors import QsweepError
from qsweep.files import digest, write_json
from qsweep.pipeline.cache.identity import (
    EPISODES,
    changes,
    differences,
    fingerprint,
    listed,
    run_key,
)
from qsweep.pipeline.cache.store import RunStore, remove
from qsweep.pipeline.config.keys import training_params, values_naming
from qsweep.pipeline.config.variants import under_condition
from qsweep.pipeline.outputs.run_record import Episode, RunRecord
from qsweep.pipeline.resume.attempt import agent_code
from qsweep.pipeline.resume.checkpoint_folders import open_checkpoints, run_params
from qsweep.pipeline.resume.checkpoints import Checkpoints
from qsweep.pipeline.resume.continuation import find_state
from qsweep.pipeline.task.env_warnings import follows_its_seeds
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.training.job import Job
from qsweep.pipeline.user_code.inputs import CHANGING, POSSIBLE, Inputs
from qsweep.pipeline.user_code.isolation import IN_CALLING_PROCESS

logger = logging.getLogger("qsweep")


def identify(job: Job) -> Job:
    """The job with its run's key, and with the inputs that the key stands for."""
    inputs = fingerprint(job.task, [job.seed])
    return replace(
        job,
        key=run_key(job.config, job.seed, inputs),
        fingerprint=inputs,
        continues=find_state(job.task, job.seed),
    )


class NoCache:
    """The cache of a command that reuses nothing and keeps nothing. `RunCache` extends it."""

    def register(self, job: Job) -> None:
        """Take note that the command needs this run."""

    def result(self, job: Job) -> RunRecord | None:
        """The record of a stored run that still holds, if there is one."""
        return None

    def checkpoints(self, job: Job) -> Path | None:
        """The folder of a state that this very run has saved, if there is one."""
        return None

    def open_checkpoints(self, job: Job, from_start: bool) -> Path | None:
        """The folder in which the run is to save its state, if it is to save any."""
        return None

    def save(self, job: Job, result: RunRecord) -> None:
        """Store a run that has been trained or scored."""

    def use(self, job: Job, result: RunRecord) -> None:
        """Take note of a record that the command builds on."""


class RunCache(NoCache):
    """One command's use of a store. With `fresh`, it takes only what that command has trained."""

    def __init__(self, store: RunStore, fresh: bool = False) -> None:
        self.store, self._fresh = store, fresh
        self.reads: Inputs = {}
        """Those of all the runs that have ended."""
        self._keys: dict[str, None] = {}
        self._needed: set[Path] = set()
        self._folders: dict[str, Path] = {}
        self._changed: set[str] = set()
        self._tasks: set[str] = set()
        self._trained: set[str] = set()
        """The keys of the runs that this command has trained itself."""
        self._warned: set[str] = set()
        self._mlflow_key: tuple[Path, str] | None = None

    def register(self, job: Job) -> None:
        if job.key not in self._keys:
            self._keys[job.key] = None
            if self._fresh:
                self.store.forget(job.key)
            self._compare_with_last_command(job)

    def _compare_with_last_command(self, job: Job) -> None:
        """Other inputs give another key, under which nothing would tell what has changed."""
        task = digest([*values_naming("code", training_params(job.config))])
        if task not in self._tasks:
            self._tasks.add(task)
            if obstacle := job.task.session.code(job.config).obstacle:
                logger.warning(
                    "Your code cannot be sent to a new process, because %s. So it trains in "
                    "this one, and the result will not be reused.",
                    obstacle,
                )
            file = self.store.outputs.records / f"inputs-{task}.json"
            before = _read(file)
            self._announce(
                [
                    name
                    for name in differences(before, job.fingerprint)
                    if name in before and name in job.fingerprint
                ]
            )
            write_json(file, job.fingerprint)

    def _announce(self, changed: Sequence[str]) -> None:
        new = [name for name in changed if name not in self._changed]
        self._changed.update(new)
        if new := [name for name in new if name != IN_CALLING_PROCESS]:
            logger.info("Runs from before a change are not used. What changed: %s.", listed(new))

    def result(self, job: Job) -> RunRecord | None:
        self.register(job)
        store = self.store
        result = store.load(job.key, _scoring(job)) or store.load(_paused(job), _scoring(job))
        if result is None:
            return None
        is_own = job.key in self._trained
        if not is_own and (changed := changes(job.task, result.reads, result.witness)):
            self._announce(changed)
            return None
        if job.config.train.keep_state and result.policy and not self.checkpoints(job):
            return None
        if not is_own and changes(_scored_task(job), result.scoring_reads, ()):
            return result.without_scores()
        return result

    def checkpoints(self, job: Job) -> Path | None:
        self.register(job)
        for folder in self.store.checkpoint_folders(job.key):
            saved = Checkpoints(folder).outline() or {}
            changed = self._changes_since(job.task, saved)
            if not changed:
                return folder
            self._announce(changed)
        return None

    def _changes_since(self, task: Task, saved: Mapping[str, Any]) -> list[str]:
        """What keeps a checkpoint from being resumed, as far as can be told without trying."""
        reads = saved.get("reads", {})
        reads = {name: found for name, found in reads.items() if name != IN_CALLING_PROCESS}
        env = task.training_env
        witness = [Episode(**episode) for episode in saved.get("witness", ())]
        if has_history := (saved.get("user_code") or {}).get("history"):
            witness = []  # To restore such an environment is to check it.
        changed = changes(task, reads, witness)
        if has_history and not agent_code(task.config):
            # After a kill, nothing shows who wrote to such a file last. The replay will show it.
            changed = [name for name in changed if not task.session.inputs.is_own_write(name)]
        # An environment that ignores its seeds differs anyway, and going on is as good a draw.
        return [] if changed == [EPISODES] and not follows_its_seeds(env) else changed

    def open_checkpoints(self, job: Job, from_start: bool) -> Path:
        folder = self._folders[job.key] = self.checkpoints(job) or self.store.free_folder(job.key)
        if from_start:
            remove(folder)
        open_checkpoints(folder, run_params(job.config, job.seed))
        return folder.resolve()

    def save(self, job: Job, result: RunRecord) -> None:
        if not result.had_callbacks:  # They are no part of the key, and may have changed anything.
            self._trained.add(job.key)
            key = _paused(job) if result.status == "paused" else job.key
            self.store.save(key, _scoring(job), result)
        is_kept = result.status == "paused" or (job.config.train.keep_state and result.policy)
        if not is_kept:
            self.remove_checkpoints(job.key)

    def remove_checkpoints(self, key: str) -> None:
        """Only those that this command has opened."""
        if folder := self._folders.pop(key, None):
            remove(folder)

    def use(self, job: Job, result: RunRecord) -> None:
        """Note a result that the command builds on, and refuse one of other data than the rest."""
        for name, found in (result.reads | result.scoring_reads).items():
            if found == CHANGING:
                self._warn_of_change(name, job.seed)
            elif self.reads.setdefault(name, found) != found and name.startswith("file "):
                raise QsweepError(
                    f"The {name} has changed since this command began, so its runs would not "
                    "belong together. Run it again."
                )
        self._needed |= {self.store.result_file(key) for key in (job.key, _paused(job))}
        self._needed |= {job.continues} if job.continues else set()
        if job.config.train.keep_state and (kept := self.checkpoints(job)):
            open_checkpoints(kept, run_params(job.config, job.seed))
            self._needed.add(kept)
        self._save_mlflow_key()

    def _warn_of_change(self, name: str, seed: int) -> None:
        if name == IN_CALLING_PROCESS or name in self._warned:
            return
        self._warned.add(name)
        advice = " If it is no input, list it in .dvcignore." if name.startswith(POSSIBLE) else ""
        logger.warning(
            "The %s changed while seed %d could read it, so that run will not be used again.%s",
            *(name, seed, advice),
        )

    def mlflow_key(self, name: str, first_jobs: Sequence[Job]) -> str:
        """A key for MLflow, which a later command gets too if it can build on this one's runs."""
        file = self.store.outputs.records / f"{self.store.command}-{name}.json"
        earlier = _read(file)
        for key in earlier.get("runs", ()) if self._fresh else ():
            if key not in self._keys:
                self.store.forget(key)
        for job in first_jobs:
            if not self.result(job):
                self.checkpoints(job)
        for job in first_jobs[:1]:
            self._announce(job.task.session.changes(job.config, earlier.get("reads", {})))
        if earlier and not (self._fresh or self._changed):
            self._keys |= dict.fromkeys(earlier["runs"])
            self.reads |= earlier["reads"]
            self._mlflow_key = file, earlier["key"]
        else:
            self._mlflow_key = file, uuid.uuid4().hex
        self._save_mlflow_key()
        return self._mlflow_key[1]

    def _save_mlflow_key(self) -> None:
        if self._mlflow_key:
            file, key = self._mlflow_key
            write_json(file, {"key": key, "runs": list(self._keys), "reads": self.reads})

    def forget_mlflow_key(self) -> None:
        """The same command then gets MLflow runs of its own."""
        if self._mlflow_key:
            self._mlflow_key[0].unlink()

    def finish(self) -> None:
        """Record what the command's results rest on, which `qsweep clean` leaves alone."""
        outputs = self.store.outputs
        root, paths = outputs.root.resolve(), map(Path.resolve, self._needed)
        needed = [path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root)]
        write_json(outputs.needed / f"{self.store.command}.json", sorted(needed))


def _scored_task(job: Job) -> Task:
    if not job.condition:
        return job.task
    return job.task.with_config(under_condition(job.config, job.condition))


def _scoring(job: Job) -> str:
    """The digest of what a run's final scores depend on, besides its key."""
    task = _scored_task(job)
    settings = task.config.evaluate.model_dump(exclude={"baselines", "conditions"})
    condition = job.condition and [task.config.to_dict()["env"], fingerprint(task, ())]
    return digest([settings, condition])


def _paused(job: Job) -> str:
    """The key of the part that a run has trained before its job paused it."""
    return f"{job.key}-{digest(job.pause_when and job.pause_when.model_dump())}"


def _read(file: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    return {}
