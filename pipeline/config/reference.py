"""The tables of the params reference, made from the schema's own descriptions."""

import sys
from pathlib import Path

from qsweep.files import write_text
from qsweep.models.section import TASK_FEATURES
from qsweep.pipeline.config.explain import allowed_values, in_words
from qsweep.pipeline.config.keys import all_fields, flatten, subsection, traits_of
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.config.write import inline

END_OF_INTRODUCTION = "-->\n"


def reference_tables() -> str:
    """The Markdown of the reference: a heading and a table for each top-level section."""
    defaults = dict(flatten(Config().to_dict()))
    lines = []
    for key, field in all_fields():
        if subsection(field):
            if "." not in key:
                lines += ["", f"## `{key}`", "", field.description or "", ""]
                lines += ["| Key | Default | Allowed | Meaning |", "| --- | --- | --- | --- |"]
        elif "." in key:
            default = f"`{inline(defaults[key])}`" if key in defaults else "see the text"
            cells = [
                f"`{key.partition('.')[2]}`",
                default,
                allowed_values(field),
                f"{field.description}{_conditions(key)}",
            ]
            lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines) + "\n"


def _conditions(key: str) -> str:
    """The text to append to a key's description, if the key is not always read."""
    traits = traits_of(key)
    clauses = []
    if traits.needs:
        clauses.append(f"with {TASK_FEATURES[traits.needs]}")
    if traits.read_when:
        clauses.append("when " + " and ".join(map(in_words, traits.read_when)))
    return f". Read only {' '.join(clauses)}." if clauses else ""


def refreshed(page: str) -> str:
    """The reference page with its introduction kept and its tables made anew."""
    return page.partition(END_OF_INTRODUCTION)[0] + END_OF_INTRODUCTION + reference_tables()


if __name__ == "__main__":
    path = Path(sys.argv[1])
    write_text(path, refreshed(path.read_text(encoding="utf-8")))
