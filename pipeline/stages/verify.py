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
    step: int
    """The first step at which the curves or the policy show a difference."""
    what: str


@dataclass(frozen=True)
class Verification:
    """What `verify` found. It is true if every bit agrees."""

    differences: dict[int, Difference | None]
    """By seed. It is None for a seed whose bits agree."""
    note: str
    """A known reason why the bits could differ, or an empty string."""

    def __bool__(self) -> bool:
        return not any(self.differences.values())

    def __str__(self) -> str:
        lines = [
            f"Seed {seed} first differs at step {found.step:,}: {found.what}."
            if found
            else f"Seed {seed} gives the same curves and policy, bit for bit."
            for seed, found in self.differences.items()
        ]
        return "\n".join(lines if self or not self.note else [*lines, self.note])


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
    record = read_training(outputs)
    if seed is not None and seed not in record.seeds:
        known = ", ".join(map(str, record.seeds))
        raise UserError(f"{outputs.train} has no seed {seed}. It has: {known}.")
    if not trust_code:
        _check_imports(record, outputs)
    # The bits are those of the device that trained them, whichever `auto` would take here.
    config = with_values(stored_config(record.params), {"train.device": record.device})
    with Session.open() as session:
        experiment = Experiment("verify", config, outputs, session, Execution(workers=1))
        task = experiment.check(config)
        differences = {
            stored.seed: _first_difference(experiment, task, stored)
            for stored in read_runs(outputs)
            if seed in (None, stored.seed)
        }
        return Verification(differences, _note(record, task))


class _Differs(Exception):
    """Ends a run at the first row of its curves that differs, which is the argument."""


def _first_difference(experiment: Experiment, task: Task, stored: RunRecord) -> Difference | None:
    """Train a seed again, until it differs from its stored record."""
    job = identify(Job(task, stored.seed))
    rows = iter(stored.curve)
    workload = Workload(task.config.train.threads, 1, has_user_code=False, input_files=list)
    try:
        with experiment.open():
            experiment.start_workers(workload)
            again = experiment.run([job], partial(_stop_at_other_row, rows))[job]
    except _Differs as differs:
        return differs.args[0]
    return _compare_ends(stored, again, experiment.outputs.policy(stored.seed))


def _stop_at_other_row(stored: Iterator[Row], job: Job, message: Message) -> None:
    if isinstance(message, CurveRow):
        difference = _compare_rows(next(stored, None), message.row)
        if difference:
            raise _Differs(difference)


def _check_imports(record: TrainingSummary, outputs: Outputs) -> None:
    for key, value in values_naming("code", record.params):
        package = value.rpartition(":")[0].partition(".")[0]
        if package and not _is_the_projects(package, outputs.root.resolve()):
            raise UserError(
                f"{outputs.params} names {key}: {value}, which is not one of this project's own "
                "modules. Verifying would import and call it. If you trust it, add --trust-code."
            )


def _is_the_projects(package: str, out: Path) -> bool:
    """A module or a package in the current folder, which cannot have come along with `out`."""
    here, file = Path.cwd().resolve(), file_of(package)
    if file is None or here.is_relative_to(out):
        return False
    top = (file.parent if file.stem == "__init__" else file).resolve()
    return top.parent == here and not out.is_relative_to(top)


def _compare_rows(stored: Row | None, found: Row) -> Difference | None:
    if stored is None or stored.get("step") != found["step"]:
        step = min(found["step"], (stored or found).get("step", found["step"]))
        return Difference(int(step), "only one of the two runs has a row of the curves there")
    # An earlier release recorded fewer metrics.
    for name in [*CURVE_COLUMNS, *stored]:
        if stored.get(name) != (float(found[name]) if name in found else None):
            return Difference(
                int(found["step"]), f"{name} was {stored.get(name)}, and is now {found.get(name)}"
            )
    return None


def _compare_ends(stored: RunRecord, again: RunRecord, path: Path) -> Difference | None:
    has_rows_left = len(stored.curve) > len(again.curve)
    if has_rows_left or (stored.status, stored.step) != (again.status, again.step):
        ending = f"it {stored.status} at step {stored.step:,}, and has now {again.status}"
        return Difference(min(stored.step, again.step), ending)
    if again.policy and not (stored.policy and is_same_policy(stored.policy, again.policy)):
        return Difference(again.step, f"{path} is not the policy that training gives")
    return None


def _note(record: TrainingSummary, task: Task) -> str:
    machine = kind_of_machine(record.device)
    if record.qsweep_version != VERSION:
        return f"It was trained by qsweep {record.qsweep_version}, and this is {VERSION}."
    if record.machine and record.machine != machine:
        return f"It is not portable. It was trained on {record.machine}, and this is {machine}."
    then, now = record.identity.get("fingerprint", {}), fingerprint(task, list(record.seeds))
    changed = [name for name in now if then.get(name, now[name]) != now[name]]
    changed += changes(task, record.identity.get("reads", {}), ())
    return (
        f"What has changed since it was trained: {listed([*dict.fromkeys(changed)])}."
        if changed
        else ""
    )
