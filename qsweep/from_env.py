"""`{from_env: NAME}`, which stands in any kwargs for an environment variable's value."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from qsweep.errors import SECRETS, UserError

FROM_ENV = "from_env"


def _is_reference(value: Any) -> bool:
    return isinstance(value, Mapping) and value.keys() == {FROM_ENV}


def variables_in(value: Any) -> Iterator[str]:
    """The name in each `{from_env: NAME}` of some nested params."""
    if _is_reference(value):
        yield str(value[FROM_ENV])
    elif isinstance(value, Mapping | list):
        children = value.values() if isinstance(value, Mapping) else value
        for inner in children:
            yield from variables_in(inner)


def resolved(value: Any) -> Any:
    """A copy of some kwargs in which each `{from_env: NAME}` is that variable's value.

    The copy may hold secrets, so it is to call with and never to store.
    """
    if _is_reference(value):
        name = str(value[FROM_ENV])
        if name not in os.environ:
            raise UserError(
                f"The params ask for the environment variable {name}, which is not set."
            )
        SECRETS[os.environ[name]] = name
        return os.environ[name]
    if isinstance(value, Mapping):
        return {key: resolved(inner) for key, inner in value.items()}
    return list(map(resolved, value)) if isinstance(value, list) else value
