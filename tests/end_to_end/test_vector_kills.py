"""A run on a vector environment resumes exactly after its command is killed."""

import os
import signal
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from benchmarks.kills import Command, files_in, train_arguments, train_through
from tests.helpers import WITHOUT_AUTO, while_training

TRAINED = Path("outputs/train")
VECTORS = "tests.envs.vectors"
"""It is not imported here, since only the killed commands would then send it by value."""
MODES = ["NextStep", "SameStep", "Disabled"]
OPEN_PATCHES = []
needs_envpool = pytest.mark.skipif(not find_spec("envpool"), reason="EnvPool is not installed")


def kill_at(step):
    """Have the process that trains kill the command, and then itself."""
    command = os.getpid()

    def kill(trainer):
        if trainer.step >= step:
            os.kill(command, signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)

    OPEN_PATCHES.append(while_training(kill))
    OPEN_PATCHES[-1].__enter__()


def left_in(folder):
    """The processes that still work in this folder, once they have had time to end."""
    deadline = time.monotonic() + 30
    while True:
        processes = psutil.process_iter(["cwd"])
        inside = [process for process in processes if process.info["cwd"] == str(folder.resolve())]
        if not inside or time.monotonic() > deadline:
            return inside
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        *((f"{VECTORS}:Counters", {"mode": mode, "draws": "global"}) for mode in MODES),
        (f"{VECTORS}:of_instances", {"mode": "NextStep", "is_async": True}),
        (f"{VECTORS}:of_instances", {"mode": "SameStep"}),
        (f"{VECTORS}:of_instances", {"mode": "Disabled", "actions": "box"}),
        ("gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv", {}),
        pytest.param("envpool:highway-fast-v0", {}, marks=needs_envpool),
        pytest.param(f"{VECTORS}:pool", {"num_threads": 2}, marks=needs_envpool),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else value[-9:],
)
def test_a_killed_run_ends_with_the_bytes_of_an_unbroken_one(env_id, kwargs):
    changes = WITHOUT_AUTO | {"env.id": env_id, "env.kwargs": kwargs, "train.seeds": [0]}
    changes |= {"train.total_steps": 1200, "train.eval_every_steps": 400, "train.eval_episodes": 3}
    rarely = {"train.checkpoint_every_seconds": 600}
    train_through([], train_arguments("defaults", changes | rarely), Path("whole"))
    arguments = train_arguments("defaults", changes)
    folder = Path("broken")
    for step in (600, 900):
        code, output = Command(folder, arguments, partial(kill_at, step)).finish()
        assert code == -signal.SIGKILL, output
        assert not left_in(folder)
    code, output = Command(folder, arguments).finish()
    assert code == 0, output
    assert "from the checkpoint at step" in output
    assert files_in(folder / TRAINED) == files_in("whole" / TRAINED)
