"""The way from a command to a gradient step."""

import traceback

import pytest

from qsweep.models.kernels import fused_learner
from tests.helpers import command, tiny, write_params

MAX_CALLS = 15


class Reached(BaseException):
    """Ends a command at its first gradient step, with the calls that led there."""


@pytest.mark.parametrize("name", ["run", "train", "sweep", "benchmark"])
def test_few_calls_lead_from_a_command_to_the_gradient_step(name, monkeypatch):
    def kernel(*arguments):
        raise Reached([frame.name for frame in traceback.extract_stack()])

    monkeypatch.setattr(fused_learner, "_update", kernel)
    write_params(tiny("general", {"benchmark.agents.dqn": {}}))
    with pytest.raises(Reached) as reached:
        command(name, "--workers=1")
    (stack,) = reached.value.args
    calls = stack[stack.index(f"{name}_command") :]
    assert len(calls) <= MAX_CALLS, calls
