"""The memory that a run needs, and the memory that it may have."""

import subprocess
import sys
from pathlib import Path

import pytest

from qsweep.errors import UserError
from qsweep.pipeline.runs import ram
from qsweep.pipeline.runs.ram import Ram
from qsweep.pipeline.task.task import make_task
from tests.helpers import tiny

VERSION_2 = {
    "slurm/memory.max": "5000",
    "slurm/memory.stat": "anon 1000\nfile 3900\n",
    "slurm/job/memory.max": "max",
}
VERSION_1 = {
    "memory/slurm/memory.limit_in_bytes": "5000",
    "memory/slurm/memory.stat": "rss 0\ntotal_rss 1000\n",
    "memory/slurm/job/memory.limit_in_bytes": "9223372036854771712",
}


@pytest.mark.parametrize(
    ("own", "files"), [("0::/slurm/job", VERSION_2), ("3:cpu:/\n4:memory:/slurm/job", VERSION_1)]
)
def test_a_limit_on_any_cgroup_above_the_process_counts(own, files, monkeypatch):
    for name, text in (files | {"own": own}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(ram, "OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(ram, "CGROUP_ROOT", Path())
    assert ram.machine_ram() == (5000, 4000)


def test_ulimit_counts():
    limit = "psutil.Process().memory_info().vms + 400_000_000"
    program = f"import psutil, resource, {ram.__name__} as m\n"
    program += f"resource.setrlimit(resource.RLIMIT_AS, [{limit}] * 2)\n"
    command = [sys.executable, "-c", program + "print(m.machine_ram().available)"]
    assert 100e6 < int(subprocess.check_output(command)) < 512e6


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"env.num_envs": 4096, "agent.replay_steps": 8}, "env.num_envs"),
        ({"train.seeds": list(range(1000)), "model.hidden": [2000]}, "train.seeds"),
    ],
)
def test_the_estimate_names_what_grows(changes, key):
    assert ram.estimate_run(make_task(tiny(changes=changes))).most_common(1)[0][0] == key


def test_a_passing_shortage_is_waited_for_and_is_no_fault_of_the_params(monkeypatch):
    task, short = make_task(tiny()), Ram(10**10, 0)
    monkeypatch.setattr(ram, "SECONDS_TO_WAIT", (0, 0))
    monkeypatch.setattr(ram, "machine_ram", iter([short, Ram(10**10, 10**9)]).__next__)
    ram.check_run_fits(task, beside_other_runs=False)
    assert int(1 / ram.share_of_ram(task, 10**9)) == 2
    monkeypatch.setattr(ram, "machine_ram", lambda: short)
    ram.check_run_fits(task, beside_other_runs=True)
    with pytest.raises(ram.RamInUse) as caught:
        ram.check_run_fits(task, beside_other_runs=False)
    assert not isinstance(caught.value, UserError)
