"""`qsweep verify`: train a folder's seeds again from its own record, and compare the bits."""

from contextlib import closing
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from qsweep.errors import UserError
from qsweep.pipeline.artifacts import (
    Folder,
    Outputs,
    Row,
    TrainingRecord,
    read_curves,
    read_training,
)
from qsweep.pipeline.config.keys import values_naming
from qsweep.pipeline.config.load import stored_config
from qsweep.pipeline.runs.continuation import check_continuation
from qsweep.pipeline.runs.job import CurveRow, Job, RunResult
from qsweep.pipeline.runs.perform import perform
from qsweep.pipeline.runs.progress import Progress
from qsweep.pipeline.runs.runner import check_before_training, identify
from qsweep.pipeline.training.arithmetic import kind_of_machine
from qsweep.pipeline.training.assembly import training_device
from qsweep.pipeline.training.policy import is_same_policy
from qsweep.pipeline.training.task import make_task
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
        trust_code: Import any module that the record names. Otherwise only modules in the current
            folder are imported, since the record may have come from anyone.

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
    config = stored_config(record.params)
    task = make_task(config)
    check_before_training(task)
    check_continuation(config)
    seeds, rows = list(record.seeds) if seed is None else [seed], read_curves(outputs.curves)
    differences = {}
    with closing(Progress([f"seed {seed}" for seed in seeds])) as progress:
        for index, own in enumerate(seeds):
            curve = iter([row for row in rows if row.get("seed") == float(own)])
            with closing(perform(identify(Job(config=config, seed=own)).job)) as messages:
                for message in messages:
                    progress(index, message)
                    if isinstance(message, CurveRow):
                        differences[own] = _compare_rows(next(curve, None), message.row)
                    elif isinstance(message, RunResult):
                        left_over = next(curve, None)
                        differences[own] = _compare_ends(outputs, record, own, message, left_over)
                    if differences.get(own):
                        break
    return Verification(differences, _note(record, kind_of_machine(training_device(task))))


def _check_imports(record: TrainingRecord, outputs: Outputs) -> None:
    for key, value in values_naming("code", record.params):
        package = value.rpartition(":")[0].partition(".")[0]
        found = PathFinder.find_spec(package, [str(Path.cwd())]) if package else None
        is_own = found and (found.origin or not _is_installed(package))
        if package and not is_own:
            raise UserError(
                f"{outputs.params} names {key}: {value}, which is not a module in this folder. "
                "Verifying would import and call it. If you trust it, add --trust-code."
            )


def _is_installed(package: str) -> bool:
    """A folder without `__init__.py` gives way to an installed package of the same name."""
    found = find_spec(package)
    return bool(found and found.origin)


def _compare_rows(stored: Row | None, found: Row) -> Difference | None:
    if stored is None or stored.get("step") != found["step"]:
        step = min(found["step"], (stored or found).get("step", found["step"]))
        return Difference(int(step), "only one of the two runs has a row of the curves there")
    for name in stored | found:
        if stored.get(name) != (float(found[name]) if name in found else None):
            return Difference(
                int(found["step"]), f"{name} was {stored.get(name)}, and is now {found.get(name)}"
            )
    return None


def _compare_ends(
    outputs: Outputs, record: TrainingRecord, seed: int, result: RunResult, left_over: Row | None
) -> Difference | None:
    stored, path = record.seeds[seed], outputs.policy(seed)
    if left_over or (stored["status"], stored["step"]) != (result.status, result.step):
        ending = f"it {stored['status']} at step {stored['step']:,}, and has now {result.status}"
        return Difference(min(stored["step"], result.step), ending)
    if result.policy and not (path.is_file() and is_same_policy(path.read_bytes(), result.policy)):
        return Difference(result.step, f"{path} is not the policy that training gives")
    return None


def _note(record: TrainingRecord, machine: str) -> str:
    if record.qsweep_version != VERSION:
        return f"It was trained by qsweep {record.qsweep_version}, and this is {VERSION}."
    if record.machine and record.machine != machine:
        return f"It is not portable. It was trained on {record.machine}, and this is {machine}."
    return ""
