"""What some params name: the modules to import, and the items of the calling program to send."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qsweep.pipeline.config.keys import values_naming
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.user_code.inputs import Mentions
from qsweep.pipeline.user_code.modules import (
    LIBRARIES,
    Sources,
    file_of,
    imported_names,
    is_users,
    package_of,
    strings_in,
    with_packages,
)
from qsweep.pipeline.user_code.patches import refuse_patches
from qsweep.pipeline.user_code.program import REGISTRY, CannotCarry, Outline, Parcel, Program

Names = tuple[str, ...]
"""Import paths and environment ids, as the params give them."""


@dataclass(frozen=True)
class UserCode:
    """The code behind some names. None of it has been imported to find this out."""

    names: Names
    is_any: bool
    """Whether any code runs but that of qsweep and its own libraries."""
    modules: list[str]
    """The modules that are named, with the packages around them."""
    files: dict[str, Path]
    """The file of each named module and of each of the user's modules that those import."""
    libraries: set[str]
    """The installed packages that the code imports."""
    items: list[str] = field(default_factory=list)
    """The items of the calling program that the code needs, named as `program.py` describes."""
    digests: dict[str, str] = field(default_factory=dict)
    """The digest of each item."""
    strings: frozenset[str] = frozenset()
    """The strings in the user's source and in the items, any of which may name a path."""
    obstacle: str | None = None
    """Why it cannot be sent to another process, if it cannot."""


def names_in(config: Config) -> Names:
    """The import paths and the environment id in the `env`, `model` and `agent` sections."""
    params = config.model_dump(mode="json", include={"env", "model", "agent"})
    names = (name for _, name in values_naming("code", params))
    return tuple(name for name in names if ":" in name or name == config.env.id)


def find_code(names: Names, program: Program, sources: Sources) -> UserCode:
    """Find the modules, files and items of the program behind some names, importing none."""
    modules, items = _resolve(names, program.outline)
    files, libraries = sources.follow_imports(modules)
    is_any = any(package_of(module) not in LIBRARIES for module in modules)
    is_any |= any(_is_a_callable(item, program.outline) for item in items)
    if not is_any:
        return UserCode(
            names=names,
            is_any=False,
            modules=modules,
            files=files,
            libraries=libraries,
            items=items,
        )
    imports: set[str] = set()
    strings: set[str] = set()
    loaded = program.outline.modules
    for module, file in files.items():
        package = module if file.stem == "__init__" else module.rpartition(".")[0]
        imported = imported_names(sources(file), package)
        imports.update(imported)
        if is_users(module, str(file)):
            strings |= strings_in(sources(file))
        if module not in loaded:
            # It is imported from its file, and may take anything from one that the program has.
            items += [name for name in imported if name in loaded]
    items = sorted(set(items))
    try:
        parcel = program.pack(items)
        refuse_patches(imports | parcel.modules)
    except CannotCarry as error:
        return UserCode(
            names=names,
            is_any=True,
            modules=modules,
            files=files,
            libraries=libraries,
            items=items,
            obstacle=str(error),
        )
    return UserCode(
        names=names,
        is_any=True,
        modules=modules,
        files=files,
        libraries=libraries | _libraries_in(parcel),
        items=items,
        digests={item: parcel.digests[item] for item in items},
        strings=frozenset(strings | parcel.strings),
    )


def _resolve(names: Names, outline: Outline) -> tuple[list[str], list[str]]:
    """The modules that these names lead to, and the items of the program that they name."""
    modules: list[str] = []
    items = []
    pending = list(names)
    for name in pending:
        module, _, inside = name.rpartition(":")
        if module:
            modules += with_packages(module)
        variable = inside.partition(".")[0]
        if module in outline.modules and variable in outline.modules[module].variables:
            items.append(f"{module}:{variable}")
        # A module of the user's that has yet to be imported will register its ids itself.
        is_yet_to_import = module and module not in outline.modules
        if is_yet_to_import and name == pending[0] and _is_own(module):
            continue
        for env_id in _versions_of(inside, outline):
            items.append(f"{REGISTRY}:{env_id}")
            entry_point = outline.env_ids[env_id]
            if entry_point and entry_point not in pending:
                pending.append(entry_point)
    return list(dict.fromkeys(modules)), items


def _is_own(module: str) -> bool:
    """Whether a module is the user's. One that has no file counts as such."""
    file = file_of(module)
    return file is None or is_users(module, str(file))


def _versions_of(env_id: str, outline: Outline) -> list[str]:
    """The registered ids that this one may mean. Gymnasium takes a bare name for the latest."""
    if env_id in outline.env_ids:
        return [env_id]
    return [full_id for full_id in outline.env_ids if full_id.rpartition("-v")[0] == env_id]


def _is_a_callable(item: str, outline: Outline) -> bool:
    """Whether the item is an environment that was registered with a class or a function."""
    owner, _, env_id = item.partition(":")
    return owner == REGISTRY and outline.env_ids[env_id] is None


def _libraries_in(parcel: Parcel) -> set[str]:
    """The installed packages that a parcel's items use."""
    packages = set(map(package_of, parcel.modules)) - set(map(package_of, parcel.outline.modules))
    return packages - sys.stdlib_module_names - {"qsweep", "cloudpickle", "", "None"}


def mentions_of(config: Config, code: UserCode) -> Mentions:
    """The strings that may name the data of these params."""
    params = config.model_dump(mode="json", include={"env", "model", "agent"})
    cases = config.evaluate.reset_options_each
    users_files = [file for name, file in code.files.items() if is_users(name, str(file))]
    return Mentions(
        strings=code.strings.union(strings_among([params, cases])),
        folders=frozenset(file.parent for file in users_files),
        of_conditions=frozenset(strings_among(config.to_dict()["evaluate"]["conditions"])),
    )


def strings_among(value: Any) -> Iterator[str]:
    """The strings in nested params."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        children = value.values() if isinstance(value, Mapping) else value
        for inner in children:
            yield from strings_among(inner)
