"""How a params key is declared. It imports no torch, so that params are checked quickly."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    if isinstance(value, str):
        try:
            # Digits are read as an int, because a float would round a long seed.
            return int(value) if value.strip().isdigit() else float(value)
        except ValueError:
            hint = " (write it without commas, such as 0.5 or 10000)" if "," in value else ""
            raise ValueError(f"must be a number{hint}") from None
    return value


Int = Annotated[int, BeforeValidator(_number)]
Float = Annotated[float, BeforeValidator(_number)]


def choices_of(field: FieldInfo) -> list[str]:
    """The words that a field of a `Literal` type allows."""
    return [choice for choice in get_args(field.annotation) if isinstance(choice, str)]


def as_choice(value: Any, choices: Iterable[str]) -> Any:
    """The choice that `value` spells in any letter case, or else `value` as it is."""
    folded = value.strip().casefold() if isinstance(value, str) else None
    return next((choice for choice in choices if choice.casefold() == folded), value)


def or_word(word: str, kind: Any, expected: str) -> BeforeValidator:
    """A validator that lets a key be one word, such as `auto`, or else a value of the type `kind`.

    A union would give one error for each of its members.

    Args:
        kind: The type of any value but the word.
        expected: How an error describes that type, such as "a number above 0".
    """

    def read(value: Any) -> Any:
        if as_choice(value, [word]) == word:
            return word
        try:
            return TypeAdapter(kind).validate_python(value)
        except ValidationError:
            raise ValueError(f"must be {expected}, or {word}") from None

    return BeforeValidator(read)


def _names_code(text: str) -> str:
    if not re.fullmatch(r"[\w.]+:[\w.]+", text):
        raise ValueError("must be module:name, such as ideas:my_function for the file ideas.py")
    return text


ImportPath = Annotated[str, AfterValidator(_names_code)]


class Section(BaseModel):
    """The base of every section of the params.

    A section is frozen, refuses unknown keys, and reads a choice in any letter case.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _read_choice(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str):
            return value
        return as_choice(value, choices_of(cls.model_fields[str(info.field_name)]))


class Component(Section):
    """A class with the kwargs that it is built with. `module:Class` alone is short for it."""

    id: ImportPath
    kwargs: dict[str, JsonValue] = Field({})

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, entry: Any) -> Any:
        return {"id": entry} if isinstance(entry, str) else entry


@dataclass(frozen=True)
class When:
    """The condition that another key has this value or, with `equals` false, any other.

    A set stands for any of its members.
    """

    key: str
    value: Any = True
    equals: bool = True

    def holds(self, value: Any) -> bool:
        """Whether the condition holds if its key has this value."""
        values = self.value if isinstance(self.value, frozenset) else [self.value]
        return any(value == wanted for wanted in values) == self.equals


TASK_FEATURES = {
    "atari": "an ALE game",
    "bins": "a Box in the action",
    "action parts": "an action of several parts",
    "image": "an observation that is one image",
    "mask": "an action mask",
    "team": "a team of several agents",
    "teams": "several learned teams",
    "torso": "a network with a torso",
    "built-in torso": "a built-in torso",
}
"""The features that `Traits.needs` can name, each with its description."""


@dataclass(frozen=True)
class Traits:
    """What qsweep needs to know about a key besides its type. A key inherits its section's."""

    stages: tuple[str, ...] | None = None
    """The stages whose results depend on it."""
    not_swept: str | None = None
    """Why a sweep may not search it."""
    fixed_when_continued: bool | None = None
    """Whether saved state depends on the key, so `train.continue_from` needs it unchanged."""
    names: Literal["code", "file"] | None = None
    """What the value may name: a module or a policy file, whose content then counts too."""
    read_when: tuple[When, ...] = ()
    """The conditions that must all hold, with those of its sections, for it to have an effect."""
    needs: str | None = None
    """The one of the `TASK_FEATURES` that a task must have for the key to have an effect."""
    replaced_by: str | None = None
    """The key that is read in its place, unless that one is null."""
    acts_when_null: bool | None = None
    """Whether null is a setting of its own, and does not merely leave something off."""


def read_when(*conditions: When) -> Traits:
    """The traits of a key that has an effect only if all of these conditions hold."""
    return Traits(read_when=conditions)


def key(default: Any, description: str, traits: Traits | None = None, **limits: Any) -> Any:
    """Declare a key of a section.

    Args:
        default: The value where the params leave the key out.
        description: The text that params.yaml and the params reference show.
        traits: What qsweep needs to know about the key besides its type.
        **limits: Constraints for pydantic's `Field`, such as `ge=1`.
    """
    field = Field(default, description=description, **limits)
    field.metadata.append(traits or Traits())
    return field


def section(kind: type[Section], description: str, traits: Traits | None = None) -> Any:
    """Declare a nested section of the class `kind`, whose keys inherit these `traits`."""
    field: Any = Field(default_factory=kind, description=description)
    field.metadata.append(traits or Traits())
    return field
