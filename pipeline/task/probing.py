"""A task's first uses of its user's code, which show whether that can run in a new process."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium

from qsweep.envs.classic_control.vector import SYSTEMS
from qsweep.envs.registry import EnvFactory, Probe
from qsweep.errors import QsweepError
from qsweep.models.architecture import Architecture
from qsweep.models.batches import TorsoSizes
from qsweep.pipeline.user_code import patches
from qsweep.pipeline.user_code.code import Names
from qsweep.pipeline.user_code.isolation import Call
from qsweep.pipeline.user_code.program import CannotCarry
from qsweep.pipeline.user_code.session import Session

IN_EVERY_ENVIRONMENT = ("gymnasium.core", "gymnasium.utils", "gymnasium.wrappers.common")


def names_of(factory: EnvFactory) -> Names:
    """The names of the code behind an environment: its id, and those of its wrappers."""
    return factory.id, *(name for name, _ in factory.wrappers)


def call_isolated(
    session: Session, function: Callable[[EnvFactory], Any], factory: EnvFactory
) -> Any:
    """Call `function(factory)`, isolated from the command if it runs a user's code.

    An `EnvFactory` makes its instances through this.
    """
    is_probe = function is EnvFactory.make_probe
    call = Call(
        session=session,
        names=names_of(factory),
        function=function,
        arguments=(factory,),
        is_probe=is_probe,
    )
    return _probe(call, factory) if is_probe else call.result()


def _probe(call: Call, factory: EnvFactory) -> Probe:
    """Probe the environment, and record in the session any obstacle to isolating it."""
    session = call.session
    code = session.code_named(call.names)
    try:
        probe: Probe = call.result()
        _refuse_patches(session, call.names, probe)
    except CannotCarry as error:
        session.obstacles[factory.id] = str(error)
        if code.is_any:
            probe = call.result()
    except QsweepError as error:
        if not code.digests:
            raise
        # The program may have prepared a library for it, in a way that does not travel.
        probe = replace(call, stays_here=True).result()
        session.obstacles[factory.id] = f"it fails in a new process ({error})"
    has_users_code = session.code_named(call.names).is_any
    spec = gymnasium.registry.get(factory.id)
    has_settings = factory.id in SYSTEMS and spec and (spec.kwargs or spec.additional_wrappers)
    return replace(probe, is_as_installed=not (has_users_code or has_settings))


def _refuse_patches(session: Session, names: Names, probe: Probe) -> None:
    """Raise `CannotCarry` if the user's program has changed a library behind the environment.

    A new process or a kernel would run the installed code, and not what the program has.
    """
    patches.refuse_patches(probe.base_modules)
    modules = patches.loaded_libraries(probe.base_modules, but=IN_EVERY_ENVIRONMENT)
    changed = []
    code = session.code_named(names)
    if not code.is_any and names[0] in SYSTEMS:
        changed = list(filter(patches.has_other_constants, modules))
    elif code.is_any and modules and not code.obstacle:
        call = Call(
            session=session,
            names=names,
            function=patches.constants_when_imported,
            arguments=(modules,),
        )
        installed = call.result()
        current = patches.constants(modules)
        changed = [name for name in current if installed.get(name) != current[name]]
    if changed:
        raise CannotCarry(f"your program has changed {changed[0]}")


def with_measured_torso(session: Session, architecture: Architecture) -> Architecture:
    """The architecture with the sizes of a user's torso, which has to be built to find them."""
    config = architecture.config
    if ":" not in config.torso:
        return architecture
    key = repr((config, architecture.task, architecture.in_bf16))
    if key not in session.cache:
        call = Call(
            session=session,
            names=(config.torso,),
            function=_torso_sizes,
            arguments=(architecture,),
        )
        session.cache[key] = call.result()
    return replace(architecture, torso_sizes=session.cache[key])


def _torso_sizes(architecture: Architecture) -> TorsoSizes:
    return architecture.measure_torso()
