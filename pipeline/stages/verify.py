"""`qsweep verify`: train a folder's seeds again from its own record, and compare the bits."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from qsweep.errors import UserError
from qsweep.pipeline.cache.identity import changes, fingerprint, listed
from qsweep.pipeline.cache.run_cache import identify
from qsweep.pipeline.config.keys import values_naming
from qsweep.pipeline.config.load import stored_config, with_values
from qsweep.pipeline.outputs.paths import Folder, Outputs
from qsweep.pipeline.outputs.run_record import Row, RunRecord
from qsweep.pipeline.outputs.train_folder import (
    CURVE_COLUMNS,
    TrainingSummary,
    read_runs,
    read_training,
)
from qsweep.pipeline.policy.policy_file import is_same_policy
from qsweep.pipeline.runs.choose_executor import Execution, Workload
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.task.devices import kind_of_machine
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.training.job import CurveRow, Job, Message
from qsweep.pipeline.user_code.modules import file_of
from qsweep.pipeline.user_code.session import Session
from qsweep.version import VERSION


@dataclass(frozen=True)
class Difference:
    """The first way in which a seed that was trained again differs from its record."""

    step: int
    """The first step at which the curves or the policy show a difference."""
    what: str
    """A phrase that says what differs."""


@dataclass(frozen=True)
class Verification:
    """What `verify` found. It is true if every bit agrees."""

    differences: dict[int, Difference | None]
    """Each seed's first difference, or None for a seed whose bits agree."""
    note: str
    """A known reason why the bits could differ, or an empty string."""

    def __bool__(self) -> bool:
        return not any(self.differences.values())

    def __str__(self) -> str:
        lines = []
        for seed, difference in self.differences.items():
            if difference:
                step = difference.step
                lines.append(f"Seed {seed} first differs at step {step:,}: {difference.what}.")
            else:
                lines.append(f"Seed {seed} gives the same curves and policy, bit for bit.")
        if self.note and any(self.differences.values()):
            lines.append(self.note)
        return "\n".join(lines)


def verify(
    out: Folder = "outputs", seed: int | None = None, *, trust_code: bool = False
) -> Verification:
    """Train again from the params recorded in `out/train`, and compare. It writes nothing.

    Args:
        seed: Only this seed. By default, all of them.
        trust_code: Import any module that the record names. Otherwise only the current folder's
            own modules are imported, and none that may have come along with `out`.

    Raises:
        UserError: There is no finished training, or it has no such seed.
    """
    outputs = Outputs(out)
    summary = read_training(outputs)
    if seed is not None and seed not in summary.seeds:
        known = ", ".join(map(str, summary.seeds))
        raise UserError(f"{outputs.train} has no seed {seed}. It has: {known}.")
    if not trust_code:
        _check_imports(summary, outputs)
    # The bits are those of the device that trained them, whichever `auto` would take here.
    config = with_values(stored_config(summary.params), {"train.device": summary.device})
    with Session.open() as session:
        experiment = Experiment("verify", config, outputs, session, Execution(workers=1))
        task = experiment.check(config)
        differences = {
            record.seed: _first_difference(experiment, task, record)
            for record in read_runs(outputs)
            if seed in (None, record.seed)
        }
        return Verification(differences, _note(summary, task))


class _Differs(Exception):
    """The signal that ends a run at the first row that differs. Its argument is a `Difference`."""


def _first_difference(experiment: Experiment, task: Task, record: RunRecord) -> Difference | None:
    """Train a seed again, until it differs from its stored record."""
    job = identify(Job(task, record.seed))
    rows = iter(record.curve)
    workload = Workload(
        threads=task.config.train.threads, max_workers=1, has_user_code=False, input_files=list
    )
    try:
        with experiment.open():
            experiment.start_workers(workload)
            new_record = experiment.run([job], partial(_stop_at_other_row, rows))[job]
    except _Differs as differs:
        return differs.args[0]
    return _compare_ends(record, new_record, experiment.outputs.policy(record.seed))


def _stop_at_other_row(stored_rows: Iterator[Row], job: Job, message: Message) -> None:
    """Observe a run, and raise `_Differs` if its next row is not the next stored one."""
    if isinstance(message, CurveRow):
        difference = _compare_rows(next(stored_rows, None), message.row)
        if difference:
            raise _Differs(difference)


def _check_imports(summary: TrainingSummary, outputs: Outputs) -> None:
    """Refuse recorded params that name code from outside the project's own modules."""
    for key, value in values_naming("code", summary.params):
        package = value.rpartition(":")[0].partition(".")[0]
        if package and not _is_the_projects(package, outputs.root.resolve()):
            raise UserError(
                f"{outputs.params} names {key}: {value}, which is not one of this project's own "
                "modules. Verifying would import and call it. If you trust it, add --trust-code."
            )


def _is_the_projects(package: str, out: Path) -> bool:
    """Whether a module or package is in the current folder, and cannot have come with `out`."""
    current_folder = Path.cwd().resolve()
    file = file_of(package)
    if file is None or current_folder.is_relative_to(out):
        return False
    top = (file.parent if file.stem == "__init__" else file).resolve()
    return top.parent == current_folder and not out.is_relative_to(top)


def _compare_rows(stored: Row | None, new: Row) -> Difference | None:
    """The first difference between a stored row of the curves, if there is one, and a new row."""
    if stored is None or stored.get("step") != new["step"]:
        step = new["step"]
        if stored and "step" in stored:
            step = min(step, stored["step"])
        return Difference(int(step), "only one of the two runs has a row of the curves there")
    # An earlier release recorded fewer metrics.
    for name in [*CURVE_COLUMNS, *stored]:
        new_value = float(new[name]) if name in new else None
        if stored.get(name) != new_value:
            what = f"{name} was {stored.get(name)}, and is now {new.get(name)}"
            return Difference(int(new["step"]), what)
    return None


def _compare_ends(record: RunRecord, new_record: RunRecord, path: Path) -> Difference | None:
    """The difference in how the stored and the new run ended, or else in their policies.

    Args:
        path: The stored policy's file, which the difference names.
    """
    has_rows_left = len(record.curve) > len(new_record.curve)
    if has_rows_left or (record.status, record.step) != (new_record.status, new_record.step):
        ending = f"it {record.status} at step {record.step:,}, and has now {new_record.status}"
        return Difference(min(record.step, new_record.step), ending)
    policy = new_record.policy
    if policy and not (record.policy and is_same_policy(record.policy, policy)):
        return Difference(new_record.step, f"{path} is not the policy that training gives")
    return None


def _note(summary: TrainingSummary, task: Task) -> str:
    """A known reason why the bits could differ from the stored ones, or an empty string."""
    machine = kind_of_machine(summary.device)
    if summary.qsweep_version != VERSION:
        return f"It was trained by qsweep {summary.qsweep_version}, and this is {VERSION}."
    if summary.machine and summary.machine != machine:
        return f"It is not portable. It was trained on {summary.machine}, and this is {machine}."
    stored = summary.identity.get("fingerprint", {})
    current = fingerprint(task, list(summary.seeds))
    changed = [name for name in current if name in stored and stored[name] != current[name]]
    changed += changes(task, summary.identity.get("reads", {}), ())
    if not changed:
        return ""
    distinct = list(dict.fromkeys(changed))
    return f"What has changed since it was trained: {listed(distinct)}."
