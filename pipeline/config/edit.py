"""Changing one value in YAML text. A parser's round trip would restyle the other lines too."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node, ScalarNode

from qsweep.pipeline.config.write import inline


def with_value(text: str, path: Sequence[str], value: Any) -> str:
    """Anchors and aliases are not followed, so the caller must check what the result means."""
    newline = "\r\n" if "\r\n" in text else "\n"
    section = YAML(typ="safe", pure=True).compose(text)
    for depth, name in enumerate(path):
        nested = reduce(lambda inner, key: {key: inner}, reversed(path[depth + 1 :]), value)
        entries = section.value if isinstance(section, MappingNode) else []
        key, node = next((entry for entry in entries if entry[0].value == name), (None, None))
        if key is None or node is None:
            return _add(text, section, f"{inline(name)}: {inline(nested)}", newline)
        if depth == len(path) - 1 or not isinstance(node, MappingNode):
            return _replace(text, key, node, inline(nested), newline)
        section = node
    return text


def _end(text: str, key: Node, node: Node) -> int:
    """Where an entry's value ends. The marks of a block run on over the comments after it."""
    if isinstance(node, ScalarNode) and not node.value and not node.style:
        return text.index(":", key.end_mark.index) + 1
    if not isinstance(node, CollectionNode) or node.flow_style:
        return node.end_mark.index
    last = node.value[-1]
    return _end(text, *last) if isinstance(node, MappingNode) else _end(text, key, last)


def _replace(text: str, key: Node, node: Node, value: str, newline: str) -> str:
    start, end = key.end_mark.index, _end(text, key, node)
    comments = re.findall(r"(?<=\s)(#[^\r\n]*)\r?\n", text[start:end])
    written = newline.join([f": {value}", *(" " * key.start_mark.column + c for c in comments)])
    rest = text[end:]
    if gap := re.match(r" +(?=#)", rest):
        width = 0 if "\n" in text[start:end] else end - start + gap.end()
        written, rest = f"{written} ".ljust(width), rest[gap.end() :]
    return text[:start] + written + rest


def _add(text: str, section: Node | None, entry: str, newline: str) -> str:
    if not isinstance(section, MappingNode):
        return f"{text}{newline}{entry}{newline}"
    if section.flow_style:
        place = text.index("{", section.start_mark.index) + 1
        return text[:place] + entry + (", " if section.value else "") + text[place:]
    key, node = section.value[-1]
    end = _end(text, key, node)
    place = end + len(re.split(r"\r?\n", text[end:], maxsplit=1)[0])
    return text[:place] + newline + " " * key.start_mark.column + entry + text[place:]
