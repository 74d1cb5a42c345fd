"""The committed hashes hold on whatever CPU runs the tests, and on its oldest code paths.

A change that is meant to alter results rewrites them:

    python -m tests.portable.short_runs > tests/portable/hashes.json
"""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import qsweep
from qsweep.pipeline.resume import checkpointed_run
from qsweep.pipeline.resume.run_job import run_job
from qsweep.pipeline.task.devices import why_not_portable
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.training.job import Job
from tests.helpers import CHECKOUT, FIXTURES, interrupted, read_json, tiny
from tests.portable.short_runs import RUNS, hash_of
from tests.training.runs import HUNT, short_config
from tests.training.toys import toy

HASHES = read_json(Path(__file__).with_name("hashes.json"))


@pytest.mark.parametrize("name", RUNS)
def test_on_this_cpu(name):
    assert hash_of(name) == HASHES[name]


@pytest.mark.slow
def test_with_every_library_held_to_its_oldest_instructions():
    simd = np.show_config("dicts")["SIMD Extensions"]
    forced = {
        "NUMBA_CPU_NAME": "generic",
        "ATEN_CPU_CAPABILITY": "default",
        "MKL_CBWR": "COMPATIBLE",
        "NPY_DISABLE_CPU_FEATURES": " ".join(simd.get("found", [])),
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA",
        "PYTHONPATH": str(CHECKOUT),
    }
    command = [sys.executable, "-m", "tests.portable.short_runs"]
    assert json.loads(subprocess.check_output(command, env=os.environ | forced)) == HASHES


def test_a_flush_to_zero_flag_that_a_library_left_on_changes_nothing():
    tiny_rewards = short_config({"agent.reward_scale": 1e-40, "agent.optimizer": "sgd"})
    stored = []
    for flag in (False, True):
        torch.set_flush_denormal(flag)
        try:
            *_, result = run_job(Job(make_task(tiny_rewards), seed=0))
            stored.append((result.policy, hash_of("rainbow")))
            assert (sys.float_info.min / 2 == 0) == flag
        finally:
            torch.set_flush_denormal(False)
    assert stored[0] == stored[1]


LAMP = {"env.id": toy("Lamp")}
PONG = {"env.id": "ALE/Pong-v5", "model.torso": "small"}


@pytest.mark.parametrize(
    ("values", "reasons"),
    [
        ({"train.threads": 2}, []),
        (PONG | {"train.threads": 2, "train.backend": "kernels", "model.precision": "auto"}, []),
        (HUNT | {"env.teams.prey": "scripted"}, []),
        ({"train.backend": "torch"}, ["train.backend is torch"]),
        (PONG | {"train.threads": 2}, ["auto took torch's layers"]),
        (PONG | {"model.precision": "bf16"}, ["bf16"]),
        ({"env.id": "LunarLander-v3"}, ["Box2D"]),
        ({"env.kwargs.sutton_barto_reward": True}, ["CartPole-v1 is not qsweep's own code"]),
        (LAMP | {"model.torso": toy("OwnTorso")}, ["Lamp is not", "OwnTorso is a user's code"]),
    ],
    ids=str,
)
def test_the_reasons_for_not_being_portable(values, reasons):
    found = why_not_portable(make_task(short_config(values)))
    assert len(found) == len(reasons)
    assert all(reason in text for reason, text in zip(reasons, found, strict=True))


def test_the_summary_says_whether_a_run_is_portable():
    qsweep.train(tiny())
    summary = read_json("outputs/train/summary.json")
    assert summary["portable"] is True
    assert not {"reason", "machine"} & summary.keys()
    qsweep.train(tiny(changes={"train.backend": "torch"}))
    summary = read_json("outputs/train/summary.json")
    assert (summary["portable"], summary["reason"]) == (False, "train.backend is torch")
    assert platform.machine() in summary["machine"]


@pytest.mark.parametrize("backend", ["kernels", "torch"])
def test_only_a_run_that_is_not_portable_warns_when_it_resumes_elsewhere(
    backend, monkeypatch, caplog
):
    config = tiny(changes={"train.backend": backend, "train.seeds": [0]})
    monkeypatch.setattr(checkpointed_run, "kind_of_machine", lambda device: "a laptop")
    interrupted(config, at_step=100)
    monkeypatch.setattr(checkpointed_run, "kind_of_machine", lambda device: "a server")
    qsweep.train(config)
    is_portable = backend == "kernels"
    assert ("a laptop, and this is a server" in caplog.text) != is_portable
    machine = read_json("outputs/train/summary.json").get("machine")
    assert machine == (None if is_portable else "a laptop; a server")


def test_kernels_refuse_what_they_cannot_do():
    for change in ({"model.precision": "bf16"}, {"train.device": "cuda"}):
        with pytest.raises(qsweep.UserError, match="backend: kernels"):
            qsweep.load_config(
                FIXTURES / "v1/params.yaml", overrides=change | {"train.backend": "kernels"}
            )
