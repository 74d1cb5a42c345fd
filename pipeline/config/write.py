"""Writing params: a whole, commented file, or some new values in a user's own."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedBase, CommentedMap
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.util import load_yaml_guess_indent

from qsweep.models.section import Section
from qsweep.pipeline.config.explain import allowed_values
from qsweep.pipeline.config.keys import subsection
from qsweep.pipeline.config.schema import Config

COMMENT_COLUMN = 34


def inline(value: Any) -> str:
    """A value as YAML on one line."""
    writer = YAML(typ="safe", pure=True)
    writer.default_flow_style = True
    writer.width = 2**30
    writer.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    # Inside a list, a mapping with one key would lose its braces.
    writer.dump({"key": value}, text)
    line = text.getvalue().strip().removeprefix("{key: ").removesuffix("}")
    # Text with line breaks stays on one line as JSON, which is YAML too.
    return json.dumps(value, ensure_ascii=False) if "\n" in line else line


def label(value: Any) -> Any:
    """What a table shows: numbers and text as they are, anything else as in params.yaml."""
    return value if type(value) in (int, float, str) else inline(value)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Rows of cells as a plain-text table, with left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def params_text(config: Config, heading: str) -> str:
    """A whole params file, with `heading` as its first comment and a comment on each key."""
    lines = [f"# {line}" for line in heading.splitlines()]
    return "\n".join([*lines, *_section_lines(Config, config.to_dict(), "")]) + "\n"


def _section_lines(section: type[Section], values: Mapping[str, Any], indent: str) -> Iterator[str]:
    for name, field in section.model_fields.items():
        value = values[name]
        comment = field.description or ""
        choices = allowed_values(field)
        if choices and isinstance(value, str):
            comment = f"{comment}: {choices}"
        if inner := subsection(field):
            if not indent:
                yield ""
            yield _commented(f"{indent}{name}:", comment)
            yield from _section_lines(inner, value, indent + "  ")
        elif isinstance(value, dict) and value:
            yield _commented(f"{indent}{name}:", comment)
            for key, entry in value.items():
                yield f"{indent}  {inline(key)}: {inline(entry)}"
        else:
            yield _commented(f"{indent}{name}: {inline(value)}", comment)


def _commented(line: str, comment: str) -> str:
    return f"{line + ' ':<{COMMENT_COLUMN}} # {comment}"


def edited_text(text: str, changes: Iterable[tuple[Sequence[str], Any]]) -> str:
    """The YAML text with some new values, and with its comments and layout kept.

    The caller must check what an alias then means.

    Args:
        changes: Pairs of a path, such as `("agent", "gamma")`, and the value to put there.
    """
    newline = "\r\n" if "\r\n" in text else "\n"
    text = text.replace("\r\n", "\n")
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 2**30
    yaml.representer.add_representer(type(None), SafeRepresenter.represent_none)
    params, sequence_indent, dash_offset = load_yaml_guess_indent(text, yaml=yaml)
    first_nested = re.search(r"^ +(?=\w)", text, re.MULTILINE)
    mapping_indent = len(first_nested[0]) if first_nested else None
    yaml.indent(mapping_indent, sequence_indent, dash_offset)
    written = io.StringIO()
    if params is None:  # The text holds only comments, which have no node to hang on.
        params = CommentedMap()
        written.write(text)
    for (*sections, name), value in changes:
        section = params
        for part in sections:
            inner = section.get(part) or CommentedMap()
            section[part] = inner
            section = inner
        comments = "".join(_comments_of(section, name))
        was_block = isinstance(section.get(name), CommentedBase)
        section[name] = YAML().load(inline(value))
        if was_block and comments.strip():
            # ruamel hangs even the next key's comments on a block's items, which are now gone.
            section.ca.items.pop(name, None)
            section.yaml_add_eol_comment(comments.strip(), name)
    yaml.dump(params, written)
    return written.getvalue().replace("\n", newline)


def _comments_of(parent: Any, place: Any) -> Iterator[str]:
    """The comments on an entry of a mapping or a list, and on all that is inside it."""
    for slot in parent.ca.items.get(place, ()):
        tokens = slot if isinstance(slot, list) else [slot]
        yield from (token.value for token in tokens if token)
    node = parent.get(place) if isinstance(parent, dict) else parent[place]
    if isinstance(node, dict):
        for key in node:
            yield from _comments_of(node, key)
    elif isinstance(node, list):
        for index in range(len(node)):
            yield from _comments_of(node, index)
