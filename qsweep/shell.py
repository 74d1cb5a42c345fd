"""Commands in messages and reports, written so that they run when they are pasted."""

import re
import shlex
import sys


def command_line(*words: object) -> str:
    """The words, each quoted where this system's shell would split it or expand it."""
    quote = _quote_for_windows if sys.platform == "win32" else shlex.quote
    return " ".join(quote(str(word)) for word in words)


def _quote_for_windows(word: str) -> str:
    """Put a word in double quotes if it needs any, as both cmd.exe and PowerShell take those."""
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    # A backslash is special only before a quote, which includes the closing one.
    escaped = re.sub(r'(\\+)(?="|$)', r"\1\1", word)
    return '"{}"'.format(escaped.replace('"', '""'))
