"""Looking up params keys, and what follows from the traits that they declare."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields, replace
from functools import cache
from typing import Any

from pydantic.fields import FieldInfo

from qsweep.models.section import TASK_FEATURES, Section, Traits
from qsweep.pipeline.config.schema import Config


def subsection(field: FieldInfo) -> type[Section] | None:
    """The class of the section that a field holds, or None if it holds a value."""
    kind = field.annotation
    return kind if isinstance(kind, type) and issubclass(kind, Section) else None


def all_fields(
    section: type[Section] = Config, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key, sections included, in the order of the file."""
    for name, field in section.model_fields.items():
        yield prefix + name, field
        if inner := subsection(field):
            yield from all_fields(inner, f"{prefix}{name}.")


@cache
def fields_by_key() -> Mapping[str, FieldInfo]:
    """The field of every dotted key, sections included."""
    return dict(all_fields())


@cache
def traits_of(key: str) -> Traits:
    """A key's traits with those of its sections. An entry of `env.kwargs` has that key's."""
    if not key:
        return Traits()
    inherited = traits_of(key.rpartition(".")[0])
    field = fields_by_key().get(key)
    if field is None:
        return inherited
    declared_traits = next(item for item in field.metadata if isinstance(item, Traits))
    declared = {
        trait.name: getattr(declared_traits, trait.name) for trait in fields(declared_traits)
    }
    declared["read_when"] = inherited.read_when + declared_traits.read_when
    overrides = {name: value for name, value in declared.items() if value is not None}
    return replace(inherited, **overrides)


def has_effect(key: str, params: Mapping[str, Any], features: Collection[str]) -> bool:
    """Whether a run reads this key, given its params by dotted key and its task's `features`."""
    traits = traits_of(key)
    if traits.replaced_by and params[traits.replaced_by] is not None:
        return False
    has_needed_feature = traits.needs is None or traits.needs in features
    return has_needed_feature and all(when.holds(params[when.key]) for when in traits.read_when)


def is_read_by(stage: str, key: str) -> bool:
    """Whether a stage's results depend on this dotted key."""
    return stage in (traits_of(key).stages or ())


def params_of(config: Config, stage: str) -> dict[str, Any]:
    """The params that a stage's results depend on, in their sections."""

    def select(section: type[Section], values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        selected = {}
        for name, field in section.model_fields.items():
            if inner := subsection(field):
                if inner_params := select(inner, values[name], f"{prefix}{name}."):
                    selected[name] = inner_params
            elif is_read_by(stage, prefix + name):
                selected[name] = values[name]
        return selected

    return select(Config, config.to_dict(), "")


def training_params(config: Config) -> dict[str, Any]:
    """The params that the train stage's results depend on, in their sections."""
    return params_of(config, "train")


def params_in_force(config: Config, features: Collection[str] = TASK_FEATURES) -> dict[str, Any]:
    """The training params that have an effect on a task with these features, by dotted key."""
    params = dict(flatten(training_params(config)))
    defaults = _defaults()

    def is_left_off(key: str, value: Any) -> bool:
        is_empty = value in (None, [], {}) and not traits_of(key).acts_when_null
        return is_empty and value == defaults.get(key, ...)

    return {
        key: value
        for key, value in params.items()
        if has_effect(key, params, features) and not is_left_off(key, value)
    }


@cache
def _defaults() -> Mapping[str, Any]:
    """The default of every dotted key."""
    return dict(flatten(Config().to_dict()))


def values_naming(kind: str, params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each name of code, or of a file, that the params may hold, as a pair of key and name.

    Args:
        kind: `code` or `file`, as in a key's `Traits.names`.
        params: Params in their sections.
    """
    for key, value in flatten(params):
        if traits_of(key).names != kind:
            continue
        entries = value if isinstance(value, list) else [value]
        for entry in entries:
            name = entry.get("id") if isinstance(entry, Mapping) else entry
            if isinstance(name, str):
                yield key, name


def flatten(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key of nested params with its value. An empty mapping is a value."""
    for key, value in params.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
