"""What every group of settings has in common. Imports no torch, so that params check quickly."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    if isinstance(value, str):
        try:
            # Through int first: a float would round a long seed.
            return int(value) if value.strip().isdigit() else float(value)
        except ValueError:
            hint = " (write it without commas, such as 0.5 or 10000)" if "," in value else ""
            raise ValueError(f"must be a number{hint}") from None
    return value


Whole = Annotated[int, BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def setting(default: Any, description: str, **limits: Any) -> Any:
    """A key, with the description that params.yaml and the params reference show."""
    return Field(default, description=description, **limits)


def group(section: type[Section], description: str) -> Any:
    return Field(default_factory=section, description=description)
