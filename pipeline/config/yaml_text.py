"""Reading YAML that people wrote, within stated limits."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from qsweep.errors import UserError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 50_000
HASH_STAND_IN = "\ue000"
"""A private-use character, which YAML takes as plain text."""


def read_text(path: Path) -> str:
    """The text of a params file, which must be UTF-8 and at most `MAX_BYTES` long."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UserError(f"{path} is over the limit of {MAX_BYTES // 1024} KiB for params.")
        return data.decode("utf-8-sig")
    except FileNotFoundError:
        raise UserError(
            f"There is no {path}. Give --params FILE or --preset NAME, "
            "or run `qsweep use cartpole`."
        ) from None
    except OSError as error:
        raise UserError(f"Could not read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8."
        ) from None


def parse(text: str, source: str) -> Any:
    """Parse YAML 1.2, as DVC does, so that `1e-4` is a number.

    Args:
        source: Where the text comes from, for messages.
    """
    try:
        _check_size(text, source)
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = str(getattr(error, "problem", None) or error).split(' with value "')[0]
        if "'\\t'" in problem:
            problem = "YAML allows no tab here; use spaces"
        elif mark and _has_no_break_space(text, mark.line):
            problem += " (there is a no-break space on this line or the one before: retype it)"
        place = f"{source}, line {mark.line + 1}" if mark else source
        raise UserError(f"{place}: {problem}.") from None
    except UserError:
        raise
    except (ValueError, TypeError) as error:
        raise UserError(f"{source}: {error}.") from None


def _has_no_break_space(text: str, line: int) -> bool:
    """Whether this line, counted from 0, or the one before it has a no-break space."""
    last_two_lines = text.splitlines()[: line + 1][-2:]
    return "\N{NO-BREAK SPACE}" in "".join(last_two_lines)


def parse_argument(text: str, source: str) -> Any:
    """A value from a command line, where nobody writes comments, anchors or tags."""
    if text.lstrip().startswith(("&", "*", "!", "@", "%", "`", "|", ">")):
        return text.strip()

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return {restored(key): restored(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(restored, value))
        return value.replace(HASH_STAND_IN, "#") if isinstance(value, str) else value

    return restored(parse(text.replace("#", HASH_STAND_IN), source))


@dataclass
class _Extent:
    """How many values a YAML node holds, and how deep they nest."""

    values: int = 0
    depth: int = 0


def _check_size(text: str, source: str) -> None:
    """Refuse YAML that is too large or too deep once its aliases expand, before it is built."""
    values = 0
    anchored: dict[str, _Extent] = {}
    open_collections: list[_Extent] = []
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionStartEvent):
            anchored[event.anchor] = _Extent()
            open_collections.append(anchored[event.anchor])
        elif isinstance(event, events.CollectionEndEvent):
            open_collections.pop()
        added = _Extent(values=1)
        if isinstance(event, events.AliasEvent):
            added = replace(anchored.get(event.anchor, added))
            if any(anchored.get(event.anchor) is outer for outer in open_collections):
                added.values = MAX_VALUES  # An alias inside its own anchor never ends.
        values += added.values
        for levels, outer in enumerate(reversed(open_collections), start=1):
            outer.values += added.values
            outer.depth = max(outer.depth, levels + added.depth)
        if len(open_collections) + added.depth > MAX_DEPTH or values > MAX_VALUES:
            raise UserError(
                f"{source}, line {event.start_mark.line + 1}: params may nest {MAX_DEPTH} deep "
                f"and hold {MAX_VALUES:,} values at most."
            )
