"""What identifies a run, for the store, checkpoints, sweeps, DVC's stages and comparisons alike.

A run's key covers what is known before it trains: its params and their `fingerprint`. Two more
things are known only afterwards: what its user's code has read, and its witness, which is a few of
its episodes (see `training/witness.py`). Both are checked before anything of it is used again.
"""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import gymnasium

from qsweep.envs.registry import EnvFactory
from qsweep.errors import UserError
from qsweep.files import digest
from qsweep.from_env import variables_in
from qsweep.pipeline.cache.own_code import run_code
from qsweep.pipeline.config.keys import training_params, values_naming
from qsweep.pipeline.config.schema import BUILT_IN_PLAYERS, Config
from qsweep.pipeline.datasets.logged_episodes import files_of_logs, log_inputs
from qsweep.pipeline.outputs.run_record import Episode
from qsweep.pipeline.resume.checkpoint_folders import run_params
from qsweep.pipeline.resume.checkpoints import Checkpoints
from qsweep.pipeline.resume.continuation import find_state
from qsweep.pipeline.task.devices import training_device, why_not_portable
from qsweep.pipeline.task.probing import names_of
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.training.witness import repeating
from qsweep.pipeline.user_code import patches
from qsweep.pipeline.user_code.code import strings_among
from qsweep.pipeline.user_code.inputs import Inputs
from qsweep.pipeline.user_code.isolation import IN_CALLING_PROCESS
from qsweep.pipeline.user_code.session import Session

CORE_PACKAGES = ("torch", "numpy", "numba", "gymnasium")
DISTRIBUTIONS = {"ale_py": ["ale-py"], "pettingzoo": ["pettingzoo"], "pygame": [], "qsweep": []}
"""The distributions of the modules that are not worth a search of all packages.

pygame has none here because it only draws.
"""
EPISODES = "the environment's behaviour"
"""The name of the change when the episodes of a run's witness no longer repeat."""
MAX_NAMED = 4
"""The most names that `listed` spells out."""


def run_key(config: Config, seed: int, inputs: Inputs) -> str:
    """The key under which a run is stored.

    Args:
        inputs: The `fingerprint` of this seed.
    """
    params = run_params(config, seed)
    del params["env"]["baseline_episodes"]  # Only the random policy plays them.
    return digest([params, inputs])


def fingerprint(task: Task, seeds: Sequence[int]) -> Inputs:
    """The digests and versions of all that these seeds' bits are known to depend on, by name.

    The params themselves are no part of it.
    """
    config = task.config
    session = task.session
    code = session.code(config)
    names = [f"code {module}" for module in code.files]
    names += [f"file {path.as_posix()}" for path in _named_files(config, seeds)]
    names += [f"variable {name}" for name in variables_in(training_params(config))]
    if not code.is_any:
        # Nothing watches a library's environment, which may be given a file such as a model.
        paths = session.inputs.names.existing(strings_among(config.env.kwargs), ())
        names += [f"file {name}" for name, path in paths.items() if path.is_file()]
    inputs = {name: session.current(name) for name in names} | log_inputs(task)
    inputs |= {f"value {item}": value_digest for item, value_digest in code.digests.items()}
    if code.obstacle:
        inputs[IN_CALLING_PROCESS] = "unwatched"
    inputs |= _packages({*CORE_PACKAGES, *code.libraries})
    inputs |= environment_packages(task.training_env)
    for seed in seeds:
        if source := find_state(task, seed):
            inputs[f"state of seed {seed}"] = Checkpoints(source).newest_name()
    if why_not_portable(task):
        inputs["Python"] = "{}.{}".format(*sys.version_info[:2])
    spaces = [repr(network.task) for network in task.architectures.values()]
    inputs["the environment's spaces and time limit"] = digest([spaces, task.spec.step_limit])
    if task.choices:
        inputs["what auto chose"] = digest(task.choices)
    inputs["the environment's installed settings"] = _installed_settings(task.training_env, session)
    in_bf16 = any(network.in_bf16 for network in task.architectures.values())
    device = training_device(task)
    inputs["the device"] = f"{device} in bf16" if in_bf16 else device
    return dict(sorted(inputs.items())) | {"qsweep's code": run_code()}


def _installed_settings(env: EnvFactory, session: Session) -> str:
    """The digest of what a program may have set in a library's environment.

    Such an environment trains in that program, so the settings reach the run.
    """
    if session.code_named(names_of(env)).is_any:
        return ""  # It is part of what is sent to a new process, or keeps the run from one.
    key = (__name__, env)
    if key not in session.cache:
        spec = gymnasium.registry.get(env.id)
        settings = [spec.kwargs if spec else None, patches.constants(env.probe.base_modules)]
        text = json.dumps(settings, default=patches.plain, skipkeys=True)
        session.cache[key] = digest(text)
    return session.cache[key]


def changes(task: Task, reads: Inputs, witness: Sequence[Episode]) -> list[str]:
    """The names of the inputs that are no longer as a run of these params found them.

    Args:
        reads: The digests of what the run read.
        witness: Episodes of the run, which are played again if none of its reads has changed.
    """
    session = task.session
    if changed := session.changes(task.config, reads):
        return changed
    if not witness:
        return []
    key = (task.training_env, *map(repr, witness))
    if key not in session.cache:
        session.cache[key] = len(repeating(task.training_env, witness)) == len(witness)
    all_repeat = session.cache[key]
    return [] if all_repeat else [EPISODES]


def differences(first: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """The names whose values differ between two mappings, where a missing value counts as None."""
    return [name for name in {**first, **other} if first.get(name) != other.get(name)]


def listed(names: Sequence[str]) -> str:
    """The first few names with commas between them, and a count of the rest, for a message."""
    text = ", ".join(names[:MAX_NAMED])
    others = len(names) - MAX_NAMED
    return f"{text} and {others} more" if others > 0 else text


def input_files(config: Config, seeds: Sequence[int], session: Session) -> list[Path]:
    """The user's modules, and the files that the params name."""
    return [*user_modules(config, session), *_named_files(config, seeds), *files_of_logs(config)]


def user_modules(config: Config, session: Session) -> list[Path]:
    """The files of the user's modules that training with these params runs."""
    return sorted(file.resolve() for file in session.code(config).files.values())


def _named_files(config: Config, seeds: Sequence[int]) -> list[Path]:
    """The files of `env.files`, opponents' policies, and each seed's warm start."""
    policies = [
        Path(name.replace("{seed}", str(seed)))
        for _, name in values_naming("file", training_params(config))
        if name not in BUILT_IN_PLAYERS
        for seed in seeds
    ]
    return list(dict.fromkeys([*data_files(config), *filter(Path.is_file, policies)]))


def data_files(config: Config) -> Iterator[Path]:
    """Yield the files that `env.files` names, and all those in the folders that it names."""
    for path in map(Path, config.env.files):
        if not path.exists():
            raise UserError(f"env.files: there is no file or folder {path}.")
        if path.is_dir():
            yield from sorted(filter(Path.is_file, path.rglob("*")))
        else:
            yield path


def environment_packages(env: EnvFactory) -> Inputs:
    """The versions of the packages that define the environment and its wrappers.

    The packages that their modules import count too.
    """
    return _packages(env.probe.packages - {"torch", "numpy"})


def _packages(modules: Iterable[str]) -> Inputs:
    """The version of each distribution that provides one of these modules."""
    names = {name for module in modules for name in _distributions_of(module)}
    return {f"package {name}": installed_version(name) for name in sorted(names)}


def _distributions_of(module: str) -> list[str]:
    if module in CORE_PACKAGES:
        return [module]
    if module in DISTRIBUTIONS or module in sys.stdlib_module_names:
        return DISTRIBUTIONS.get(module, [])
    return _all_distributions(tuple(sys.path)).get(module, [])


@cache
def _all_distributions(path: tuple[str, ...]) -> Mapping[str, list[str]]:
    """The distributions of every installed module. `path` serves only as the key of the cache."""
    return metadata.packages_distributions()


@cache
def installed_version(name: str) -> str:
    """The version of an installed distribution, without a label such as `+cpu`.

    Such a label names a build, which the device already stands for.
    """
    package = metadata.distribution(name)
    version = package.version.partition("+")[0]
    origin = package.read_text("direct_url.json")
    if not origin or "archive_info" in origin or "editable" in origin:
        return version
    # One that was installed from a folder or from git changes without a new version.
    installed_files = (package.read_text("RECORD") or "").splitlines()
    python_files = [line for line in installed_files if ".py," in line]
    return f"{version} {digest(python_files)}"
