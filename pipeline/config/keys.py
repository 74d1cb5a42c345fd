"""Looking up params keys, and what follows from the traits that they declare."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields, replace
from functools import cache
from typing import Any

from pydantic.fields import FieldInfo

from qsweep.models.section import TASK_FEATURES, Section, Traits
from qsweep.pipeline.config.schema import Config


def subsection(field: FieldInfo) -> type[Section] | None:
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
    return dict(all_fields())


@cache
def traits_of(key: str) -> Traits:
    """A key's traits with those of its sections. An entry of `env.kwargs` has that key's."""
    if not key:
        return Traits()
    inherited, field = traits_of(key.rpartition(".")[0]), fields_by_key().get(key)
    if field is None:
        return inherited
    declared_traits = next(item for item in field.metadata if isinstance(item, Traits))
    declared = {
        trait.name: getattr(declared_traits, trait.name) for trait in fields(declared_traits)
    }
    declared["read_when"] = inherited.read_when + declared_traits.read_when
    return replace(
        inherited, **{name: value for name, value in declared.items() if value is not None}
    )


def has_effect(key: str, params: Mapping[str, Any], features: Collection[str]) -> bool:
    """Whether a run reads this key, given its params by dotted key and its task's `features`."""
    traits = traits_of(key)
    if traits.replaced_by and params[traits.replaced_by] is not None:
        return False
    has_need = traits.needs is None or traits.needs in features
    return has_need and all(when.holds(params[when.key]) for when in traits.read_when)


def is_read_by(stage: str, key: str) -> bool:
    return stage in (traits_of(key).stages or ())


def params_of(config: Config, stage: str) -> dict[str, Any]:
    """The params that a stage's results depend on, in their sections."""

    def kept(section: type[Section], values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        found = {}
        for name, field in section.model_fields.items():
            if inner := subsection(field):
                if inside := kept(inner, values[name], f"{prefix}{name}."):
                    found[name] = inside
            elif is_read_by(stage, prefix + name):
                found[name] = values[name]
        return found

    return kept(Config, config.to_dict(), "")


def training_params(config: Config) -> dict[str, Any]:
    return params_of(config, "train")


def params_in_force(config: Config, features: Collection[str] = TASK_FEATURES) -> dict[str, Any]:
    """By dotted key, the training params that have an effect on a task with these features."""
    params, defaults = dict(flatten(training_params(config))), dict(flatten(Config().to_dict()))

    def is_left_off(key: str, value: Any) -> bool:
        is_empty = value in (None, [], {}) and not traits_of(key).acts_when_null
        return is_empty and value == defaults.get(key, ...)

    return {
        key: value
        for key, value in params.items()
        if has_effect(key, params, features) and not is_left_off(key, value)
    }


def values_naming(kind: str, params: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The keys of nested params whose values may name `code`, or a `file`, with those values."""
    for key, value in flatten(params):
        if traits_of(key).names != kind:
            continue
        for entry in value if isinstance(value, list) else [value]:
            if isinstance(name := entry.get("id") if isinstance(entry, Mapping) else entry, str):
                yield key, name


def flatten(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in params.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
