"""Loading a checked `Config` from a params file or a preset, with any overrides."""

import copy
import difflib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_origin

from pydantic import ValidationError

from qsweep.errors import UserError
from qsweep.models.section import Section, as_choice
from qsweep.pipeline.config import yaml_text
from qsweep.pipeline.config.explain import explain, refuse_other_tools_file
from qsweep.pipeline.config.keys import subsection
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.search_schema import DEFAULT_SPACE, FITTED
from qsweep.pipeline.config.secrets import refuse_secrets
from qsweep.pipeline.config.space import read_space
from qsweep.pipeline.formats.params import upgrade_params

PRESETS = Path(__file__).resolve().parent / "presets"
DEFAULT_PARAMS = Path("params.yaml")
GENERAL_PRESET = "general"
VARIANTS = ("benchmark.agents.", "benchmark.tasks.", "sweep.tasks.")


def preset_summaries() -> dict[str, str]:
    """Each preset's name, and the comment that opens its file."""
    return {
        path.stem: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for path in sorted(PRESETS.glob("*.yaml"), key=lambda path: path.stem)
    }


def preset_path(name: str) -> Path:
    """The file of the preset with this name. An unknown name raises a `UserError`."""
    names = list(preset_summaries())
    name = as_choice(name, names)
    if name not in names:
        close = difflib.get_close_matches(name, names, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(names)}."
        raise UserError(f"There is no preset {name!r}. {hint}")
    return PRESETS / f"{name}.yaml"


def load_config(
    path: str | os.PathLike[str] | None = None,
    *,
    preset: str | None = None,
    overrides: Mapping[str, Any] | Iterable[str] = (),
) -> Config:
    """Read and check params.

    Args:
        path: A params file. With neither this nor a preset, `params.yaml`.
        preset: The name of a preset, in place of a file.
        overrides: Dotted keys and values, as `{"agent.gamma": 0.9}` or `["agent.gamma=0.9"]`.

    Raises:
        UserError: The file cannot be read, or a key or value is wrong.
    """
    if path is not None and preset is not None:
        raise UserError("Give a params file or a preset, not both.")
    file = preset_path(preset) if preset is not None else Path(path or DEFAULT_PARAMS)
    if not isinstance(overrides, Mapping):
        assignments = [overrides] if isinstance(overrides, str) else overrides
        overrides = dict(map(parse_override, assignments))
    return config_from(yaml_text.read_text(file), str(file), overrides)


def config_from(text: str, name: str, overrides: Mapping[str, Any] | None = None) -> Config:
    """Parse and check the text of a params file.

    Args:
        name: The file's name, for messages.
        overrides: Values by dotted key, which replace the file's.
    """
    params = yaml_text.parse(text, name)
    if not isinstance(params, dict | None):
        raise UserError(f"{name} must hold sections of keys, such as `agent: {{gamma: 0.99}}`.")
    params = params or {}
    refuse_other_tools_file(params, name)
    refuse_secrets(params)
    refuse_secrets(overrides or {})
    if overrides and "sweep.strategy" in overrides:
        # What an older file means by its sampler depends on it.
        _assign(params, "sweep.strategy", overrides["sweep.strategy"])
    return _checked(upgrade_params(params), overrides or {})


def with_values(config: Config, values: Mapping[str, Any]) -> Config:
    """A copy of `config` with these dotted keys changed, checked anew."""
    return _checked(config.to_dict(), values)


def stored_config(params: Mapping[str, Any]) -> Config:
    """The params in a record of a run or a sweep."""
    return _checked(upgrade_params(dict(params)), {})


def parse_override(text: str) -> tuple[str, Any]:
    """The dotted key and the parsed value of a `-S key=value` argument."""
    key, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"-S takes key=value, such as -S agent.gamma=0.9, not {text!r}.")
    # DVC marks a key that is new to the file with a plus.
    return key.strip().lstrip("+"), yaml_text.parse_argument(value, f"-S {key}")


def _checked(params: dict[str, Any], values: Mapping[str, Any]) -> Config:
    """Validate nested params, after setting these dotted keys in a copy of them."""
    params = _unshared(params)
    for key, value in values.items():
        _assign(params, key, copy.deepcopy(value))
    _drop_empty_sections(params, Config)
    try:
        config = Config.model_validate(params)
    except ValidationError as error:
        raise UserError(explain(error)) from None
    read_space(config.sweep.space)
    return config


def _drop_empty_sections(params: dict[str, Any], section: type[Section]) -> None:
    """Remove null sections in place, so that they take their defaults.

    A section whose keys are all commented out reads as null.
    """
    for name, field in section.model_fields.items():
        inner = subsection(field)
        if params.get(name) is None and (inner or get_origin(field.annotation) is dict):
            params.pop(name, None)
        elif inner and isinstance(params[name], dict):
            _drop_empty_sections(params[name], inner)


def _unshared(value: Any) -> Any:
    """A copy in which an override of one YAML alias leaves the others alone."""
    if type(value) is list:
        return list(map(_unshared, value))
    if type(value) is dict:
        return {key: _unshared(inner) for key, inner in value.items()}
    return value


def _assign(params: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key in nested params, in place. A number in the key may index a list."""
    path = key.split(".")
    if len(path) > yaml_text.MAX_DEPTH:
        raise UserError(f"{key[:80]}: params may nest {yaml_text.MAX_DEPTH} deep at most.")
    if path[:2] == ["sweep", "space"] and len(path) > 2:
        path = _path_in_space(path)
        sweep = params.setdefault("sweep", {})
        if isinstance(sweep, dict):
            space = sweep.setdefault("space", copy.deepcopy(DEFAULT_SPACE))
            if isinstance(space, dict) and space.get(path[2]) == FITTED:
                space[path[2]] = None  # So `low` and `high` can be set one by one.
    if path[:2] == ["evaluate", "conditions"] and len(path) > 3:
        path = [*path[:3], ".".join(path[3:])]  # A condition's own keys have dots in them.
    section: Any = params
    for depth, name in enumerate(path):
        is_last = depth == len(path) - 1
        place: str | int = name
        if isinstance(section, list) and name.isdigit() and int(name) < len(section):
            place = int(name)
            if isinstance(section[place], str) and not is_last:
                # This is a plugin or a wrapper in its short form, which is only its id.
                section[place] = {"id": section[place]}
        elif not isinstance(section, dict):
            flaw = "has no such entry" if name.isdigit() else "is a value and not a section"
            raise UserError(f"{key} cannot be set, because {path[depth - 1]} {flaw}.")
        if is_last:
            # Only an override removes an agent or a task with null. In a file, one without keys
            # reads as null too, and must stay.
            is_variant = key.startswith(VARIANTS) and depth == 2
            if value is None and is_variant and place in section:
                del section[place]
                return
            section[place] = value
        elif isinstance(section, dict) and section.get(place) is None:
            section[place] = {}
        section = section[place]


def _path_in_space(path: list[str]) -> list[str]:
    """Rejoin the searched key in a path under `sweep.space`, since that key has dots in it."""
    end = -1 if path[-1] in ("low", "high", "log", "step", "choices") else len(path)
    return [*path[:2], ".".join(path[2:end]), *path[end:]]
