"""Refusing params that spell out a secret, which every record of a run would then repeat."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from qsweep.errors import UserError

_ACCOUNTS = "db|database|sql|pg|redis|user|admin|root|login|auth|api|smtp|mail|ftp|proxy|broker"
PASSWORD_KEY = re.compile(
    rf"(password|passwd|passphrase|pwd|({_ACCOUNTS})[_-]?(pass|pw))s?[_-]?\d*$", re.IGNORECASE
)
CREDENTIAL_KEY = re.compile(
    r"(secret|credentials?|auth|authorization|(api|access|secret|private|account|licen[cs]e)[_-]?key"
    r"|(api|access|auth|bearer|refresh|session|hf|github)[_-]?token|\.token)s?[_-]?\d*$",
    re.IGNORECASE,
)
TOKEN_KEY = re.compile(r"(tokens?|pass|[_-]key)[_-]?\d*$", re.IGNORECASE)
"""Keys that may hold a secret, or just a word of a vocabulary or a move, as `start_token` does."""
MIN_TOKEN_LENGTH = 12
"""The shortest secret under a `TOKEN_KEY`. A shorter text is more likely a piece in a game."""
MIN_CREDENTIAL_LENGTH = 6
SECRET_TEXT = re.compile(
    # These are a password before a host, and a token in the place of a user's name.
    r"://[^/\s:]*:(?!\d+/)[^\s@]+@|^[\w.-]+:[^\s@/]+@[\w.-]+[(:/]|://[\w-]{20,}@"
    r"|(?i:[\"'](password|passwd|pwd|secret|api_?key|(access|auth|api)_?token)[\"']\s*:\s*[\"'][^\"'])"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY"
    r"|^(Bearer |sk-|gh[pousr]_|github_pat_|hf_|xox[abp]-|AKIA)[\w.-]{16,}$"
    # These are the settings of a connection string, and the parameters of a URL.
    r"|(?i:(password|passwd|pwd|secret|(api|access|account)_?key|(access|auth|api)_?token)\s*=\s*[^\s;&])"
    r"|(?i:[?&;]([\w-]*(token|signature|credential)=[^&]|sig=[^&]|(key|auth|code)=[^&]{16}))"
)


def refuse_secrets(params: Mapping[str, Any]) -> None:
    """Raise a `UserError` if a value in any `kwargs` or `reset_options` looks like a secret."""
    for path, text in _texts(params, ""):
        name = path.removesuffix(".choices")
        if not re.search("kwargs|reset_options", name) or name.endswith(".from_env"):
            continue
        if _is_secret(name, text):
            variable = re.sub(r"\W", "_", name.rpartition(".")[2]).upper()
            raise UserError(
                f"{name} looks like a secret, and params are copied into output files and MLflow. "
                f"Put it in an environment variable, and write {{from_env: {variable}}} instead."
            )


def _is_secret(name: str, text: str) -> bool:
    if SECRET_TEXT.search(text) or (text and PASSWORD_KEY.search(name)):
        return True
    if _is_file(text):
        return False
    is_long = len(text) >= MIN_TOKEN_LENGTH
    if CREDENTIAL_KEY.search(name):
        return is_long or (len(text) >= MIN_CREDENTIAL_LENGTH and _is_scrambled(text))
    return bool(TOKEN_KEY.search(name)) and is_long and _is_scrambled(text)


def _is_scrambled(text: str) -> bool:
    return not (_is_words(text) or text.isdigit())


def _is_words(text: str) -> bool:
    """Whether the text reads as words, as `<start_of_text>` does and a random token does not."""
    words = re.split(r"[\W_]+", text)
    return all(re.fullmatch(r"[A-Z]?[a-z]{0,14}|[A-Z]{1,14}|\d{1,3}", word) for word in words)


def _is_file(text: str) -> bool:
    return bool(re.fullmatch(r"[\w./\\:~ -]+\.(json|ya?ml|txt|pem|key|toml|ini)", text))


def _texts(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Yield each string and integer inside a value as text, with its dotted key."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _texts(inner, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts(inner, path)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        yield path, str(value)
