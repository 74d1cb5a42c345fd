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
        """The folder in which the run is to save its state, if it is to save any.

        Args:
            from_start: Whether to delete the state that the run has saved so far.
        """
        return None

    def save(self, job: Job, record: RunRecord) -> None:
        """Store a run that has been trained or scored."""

    def use(self, job: Job, record: RunRecord) -> None:
        """Take note of a record that the command builds on."""


class RunCache(NoCache):
    """One command's use of a store. With `fresh`, it takes only what that command has trained."""

    def __init__(self, store: RunStore, fresh: bool = False) -> None:
        self.store = store
        self._fresh = fresh
        self.reads: Inputs = {}
        """The reads of all the runs that have ended."""
        self._keys: dict[str, None] = {}
        """The keys of the runs that the command needs, as an ordered set."""
        self._needed: set[Path] = set()
        """The files and folders that the command's results rest on."""
        self._folders: dict[str, Path] = {}
        """The folders of checkpoints that this command has opened, by their runs' keys."""
        self._changed: set[str] = set()
        """The names of the inputs that have been found changed."""
        self._tasks: set[str] = set()
        """The digests of the tasks that have been compared with the last command's."""
        self._trained: set[str] = set()
        """The keys of the runs that this command has trained itself."""
        self._warned: set[str] = set()
        self._mlflow_key: tuple[Path, str] | None = None
        self._saved_counts: tuple[int, int] | None = None
        """How many keys and reads are stored with the key for MLflow."""

    def register(self, job: Job) -> None:
        if job.key not in self._keys:
            self._keys[job.key] = None
            if self._fresh:
                self.store.forget(job.key)
            self._compare_with_last_command(job)

    def _compare_with_last_command(self, job: Job) -> None:
        """Tell the user which inputs have changed since the last command that named this code.

        Other inputs give another key, under which nothing would tell what has changed.
        """
        task_digest = digest([*values_naming("code", training_params(job.config))])
        if task_digest in self._tasks:
            return
        self._tasks.add(task_digest)
        if obstacle := job.task.session.code(job.config).obstacle:
            logger.warning(
                "Your code cannot be sent to a new process, because %s. So it trains in "
                "this one, and the result will not be reused.",
                obstacle,
            )
        file = self.store.outputs.records / f"inputs-{task_digest}.json"
        last_fingerprint = _read(file)
        changed = [
            name
            for name in differences(last_fingerprint, job.fingerprint)
            if name in last_fingerprint and name in job.fingerprint
        ]
        self._announce(changed)
        write_json(file, job.fingerprint)

    def _announce(self, changed: Sequence[str]) -> None:
        """Take note of changed inputs, and tell the user of each only once."""
        new = [name for name in changed if name not in self._changed]
        self._changed.update(new)
        shown = [name for name in new if name != IN_CALLING_PROCESS]
        if shown:
            logger.info("Runs from before a change are not used. What changed: %s.", listed(shown))

    def result(self, job: Job) -> RunRecord | None:
        self.register(job)
        store = self.store
        record = store.load(job.key, _scoring(job)) or store.load(_paused(job), _scoring(job))
        if record is None:
            return None
        is_own = job.key in self._trained
        if not is_own:
            changed = changes(job.task, record.reads, record.witness)
            if changed:
                self._announce(changed)
                return None
        if job.config.train.keep_state and record.policy and not self.checkpoints(job):
            return None
        if not is_own and changes(_scored_task(job), record.scoring_reads, ()):
            return record.without_scores()
        return record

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
        reads = {name: reads[name] for name in reads if name != IN_CALLING_PROCESS}
        env = task.training_env
        witness = [Episode(**episode) for episode in saved.get("witness", ())]
        user_code = saved.get("user_code") or {}
        has_history = bool(user_code.get("history"))
        if has_history:
            witness = []  # To restore such an environment is to check it.
        changed = changes(task, reads, witness)
        if has_history and not agent_code(task.config):
            # After a kill, nothing shows who wrote to such a file last. The replay will show it.
            changed = [name for name in changed if not task.session.inputs.is_own_write(name)]
        # An environment that ignores its seeds differs anyway, and going on is as good a draw.
        if changed == [EPISODES] and not follows_its_seeds(env):
            return []
        return changed

    def open_checkpoints(self, job: Job, from_start: bool) -> Path:
        folder = self.checkpoints(job) or self.store.free_folder(job.key)
        self._folders[job.key] = folder
        if from_start:
            remove(folder)
        open_checkpoints(folder, run_params(job.task.chosen_config, job.seed))
        return folder.resolve()

    def save(self, job: Job, record: RunRecord) -> None:
        # Callbacks are no part of the key, and may have changed anything.
        if not record.had_callbacks:
            self._trained.add(job.key)
            key = _paused(job) if record.status == "paused" else job.key
            self.store.save(key, _scoring(job), record)
        is_kept = record.status == "paused" or (job.config.train.keep_state and record.policy)
        if not is_kept:
            self.remove_checkpoints(job.key)

    def remove_checkpoints(self, key: str) -> None:
        """Delete the checkpoints of the run with this key, if this command has opened them."""
        if folder := self._folders.pop(key, None):
            remove(folder)

    def use(self, job: Job, record: RunRecord) -> None:
        """Note a record that the command builds on, and refuse one of other data than the rest."""
        for name, read_digest in (record.reads | record.scoring_reads).items():
            if read_digest == CHANGING:
                self._warn_of_change(name, job.seed)
                continue
            first_digest = self.reads.setdefault(name, read_digest)
            if first_digest != read_digest and name.startswith("file "):
                raise QsweepError(
                    f"The {name} has changed since this command began, so its runs would not "
                    "belong together. Run it again."
                )
        self._needed |= {self.store.result_file(key) for key in (job.key, _paused(job))}
        if job.continues:
            self._needed.add(job.continues)
        kept_state = self.checkpoints(job) if job.config.train.keep_state else None
        if kept_state:
            open_checkpoints(kept_state, run_params(job.task.chosen_config, job.seed))
            self._needed.add(kept_state)
        # Neither ever loses or changes an entry, so equal counts mean that the file is current.
        if (len(self._keys), len(self.reads)) != self._saved_counts:
            self._save_mlflow_key()

    def _warn_of_change(self, name: str, seed: int) -> None:
        if name == IN_CALLING_PROCESS or name in self._warned:
            return
        self._warned.add(name)
        advice = " If it is no input, list it in .dvcignore." if name.startswith(POSSIBLE) else ""
        logger.warning(
            "The %s changed while seed %d could read it, so that run will not be used again.%s",
            name,
            seed,
            advice,
        )

    def mlflow_key(self, name: str, first_jobs: Sequence[Job]) -> str:
        """A key for MLflow, which a later command gets too if it can build on this one's runs.

        Args:
            name: A digest that is equal for commands that share their runs.
            first_jobs: Jobs that show whether the runs of an earlier such command still hold.
        """
        file = self.store.outputs.records / f"{self.store.command}-{name}.json"
        earlier = _read(file)
        if self._fresh:
            for key in earlier.get("runs", ()):
                if key not in self._keys:
                    self.store.forget(key)
        # These look-ups add any changed input that they come upon to `self._changed`.
        for job in first_jobs:
            if not self.result(job):
                self.checkpoints(job)
        if first_jobs:
            job = first_jobs[0]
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
            self._saved_counts = len(self._keys), len(self.reads)

    def forget_mlflow_key(self) -> None:
        """Delete the stored key, so that the same command gets MLflow runs of its own next time."""
        if self._mlflow_key:
            file, _ = self._mlflow_key
            file.unlink()

    def finish(self) -> None:
        """Record what the command's results rest on, which `qsweep clean` leaves alone."""
        outputs = self.store.outputs
        root = outputs.root.resolve()
        paths = map(Path.resolve, self._needed)
        needed = [path.relative_to(root).as_posix() for path in paths if path.is_relative_to(root)]
        write_json(outputs.needed / f"{self.store.command}.json", sorted(needed))


def _scored_task(job: Job) -> Task:
    """The task under which the job's final evaluation is played."""
    if not job.condition:
        return job.task
    return job.task.with_config(under_condition(job.config, job.condition))


def _scoring(job: Job) -> str:
    """The digest of what a run's final scores depend on, besides its key."""
    task = _scored_task(job)
    unread = "episodes" if task.cases else "reset_options_each"
    settings = task.config.evaluate.model_dump(exclude={"baselines", "conditions", unread})
    condition: Any = job.condition
    if condition:
        condition = [task.config.to_dict()["env"], fingerprint(task, ())]
    return digest([settings, condition])


def _paused(job: Job) -> str:
    """The key of the part that a run has trained before its job paused it."""
    rule = job.pause_when.model_dump() if job.pause_when else None
    return f"{job.key}-{digest(rule)}"


def _read(file: Path) -> dict[str, Any]:
    """The content of a JSON file, or an empty dict if the file is missing or damaged."""
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    return {}
