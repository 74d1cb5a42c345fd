"""Noticing that someone else's environment has changed although no file in the fingerprint has.

It may read a data file, or be defined in a notebook. Its stored results must not be reused then.
"""

import inspect
import uuid
from contextlib import closing
from functools import cache
from pathlib import Path

from qsweep.envs.random_play import trace
from qsweep.envs.registry import EnvFactory
from qsweep.pipeline.files import digest
from qsweep.pipeline.runs.source_code import code_digest


def probe_environment(env: EnvFactory) -> str:
    """A digest of the environment's classes and, if they repeat, of some seeded random steps."""
    if not env.why_not_portable:
        return ""
    first, second = _fresh_trace(env), _fresh_trace(env)
    return digest([[*map(_identity, env.classes())], first if first == second else None])


@cache
def _identity(kind: type) -> str:
    try:
        return code_digest([Path(inspect.getfile(kind))])
    except (OSError, TypeError):
        return uuid.uuid4().hex  # A notebook makes a new class each time that its cell is run.


def _fresh_trace(env: EnvFactory) -> str:
    with closing(env.make_vector(1)) as envs:
        return trace(envs)
