"""Refusing params that spell out a secret, which every record of a run would then repeat."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from qsweep.errors import UserError

PASSWORD_KEY = re.compile(r"(password|passwd|passphrase)$", re.IGNORECASE)
TOKEN_KEY = re.compile(
    r"(token|secret|credentials?|auth|authorization|(api|access|secret|private|licen[cs]e)[_-]?key)$",
    re.IGNORECASE,
)
MIN_TOKEN_LENGTH = 12
"""A shorter text under such a key is more likely a piece in a game, or a word of a vocabulary."""
SECRET_TEXT = re.compile(
    r"://[^/\s:@]*:[^/\s@]+@|[?&](token|api_?key|secret|password)=|-----BEGIN [A-Z ]*PRIVATE KEY"
    r"|^(Bearer |sk-|gh[pousr]_|github_pat_|hf_|xox[abp]-|AKIA)[\w.-]{16,}$"
)


def refuse_secrets(params: Mapping[str, Any]) -> None:
    for path, text in _texts(params, ""):
        name = path.removesuffix(".choices")
        if not re.search("kwargs|reset_options", name) or name.endswith(".from_env"):
            continue
        is_token = TOKEN_KEY.search(name) and len(text) >= MIN_TOKEN_LENGTH and not _is_file(text)
        if is_token or (text and PASSWORD_KEY.search(name)) or SECRET_TEXT.search(text):
            variable = re.sub(r"\W", "_", name.rpartition(".")[2]).upper()
            raise UserError(
                f"{name} looks like a secret, and params are copied into output files and MLflow. "
                f"Put it in an environment variable, and write {{from_env: {variable}}} instead."
            )


def _is_file(text: str) -> bool:
    return bool(re.fullmatch(r"[\w./\\:~ -]+\.(json|ya?ml|txt|pem|key|toml|ini)", text))


def _texts(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _texts(inner, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts(inner, path)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        yield path, str(value)
