"""Using an environment's instances again, where that is seen to change no episode."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from qsweep.envs.random_play import TRACED_STEPS
from qsweep.envs.vector import VectorEnv
from qsweep.pipeline.task.env_state import digest_after_reset, digest_of_modules, first_digests
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.user_code.code import Names, names_in


def check_for_reuse(tasks: Iterable[Task]) -> int:
    """Find out which tasks' instances can be used again, and return the steps that this takes."""
    by_env = {task.env: task for task in tasks if task.may_reuse_envs}
    for task in by_env.values():
        task.replays()
    return 2 * TRACED_STEPS * len(by_env)


class EnvPool:
    """Lends vectors of the scored environment, which are new or cannot be told from new ones.

    A vector is lent again only if a reset brings it back to the digest that it had when it was
    new, and no module's variables have changed. After the first that fails, all vectors are new.
    An Atari game needs no digest, since qsweep's own `AtariGame` starts from its seed alone.

    Args:
        open_envs: Opens a given number of new environments, by default the task's.
        rules: The import paths of any code that runs beside the task's own.
    """

    def __init__(
        self, task: Task, open_envs: Callable[[int], VectorEnv] | None = None, rules: Names = ()
    ) -> None:
        self._env = task.env
        self._open_envs = open_envs or task.env.make_vector
        self._keeps = task.reuses_envs
        self._is_atari = "atari" in task.spec.notes and not (
            task.env.wrappers or ":" in task.env.id
        )
        self._names = (*names_in(task.config), *rules) if self._keeps else ()
        self._modules: str | None = None
        """The digest of the modules, just after the first vector was made."""
        self._kept: dict[int, tuple[VectorEnv, str]] = {}
        """Each kept vector and its digest when it was new, by its size."""

    @contextmanager
    def lend(self, count: int) -> Iterator[VectorEnv]:
        """A context with a vector of `count` environments, each of which needs a reset."""
        if count in self._kept and not (self._is_atari or self._is_as_new(count)):
            self.close()
        envs = self._kept[count][0] if count in self._kept else self._open(count)
        try:
            yield envs
        finally:
            if count not in self._kept:
                envs.close()

    def _open(self, count: int) -> VectorEnv:
        """Open a new vector, and keep it if all its state can be seen."""
        envs = self._open_envs(count)
        if self._is_atari:
            self._kept[count] = envs, ""
        if self._is_atari or not self._keeps:
            return envs
        digests = first_digests(self._env, envs, count, self._names)
        if digests is None:
            self.close()
            envs.close()  # The check has reset them, which may have left a trace.
            return self._open_envs(count)
        modules, instances = digests
        self._modules = self._modules or modules
        self._kept[count] = envs, instances
        return envs

    def _is_as_new(self, count: int) -> bool:
        envs, digest = self._kept[count]
        # The modules come first, since a reset might change those further.
        return self.has_left_no_trace() and digest_after_reset(self._env, envs, count) == digest

    def has_left_no_trace(self) -> bool:
        """Whether vectors are kept, and all modules are as they were before the first episode."""
        return bool(self._kept) and digest_of_modules(self._env, self._names) == self._modules

    def close(self) -> None:
        """Close the kept vectors, and keep none from now on."""
        self._keeps = self._is_atari = False
        while self._kept:
            _, (envs, _) = self._kept.popitem()
            envs.close()
