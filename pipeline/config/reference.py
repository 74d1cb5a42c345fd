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
    traits = traits_of(key)
    with_need = f" with {TASK_FEATURES[traits.needs]}" if traits.needs else ""
    conditions = " and ".join(map(in_words, traits.read_when))
    return f". Read only{with_need}{' when ' * bool(conditions)}{conditions}." * bool(
        with_need or conditions
    )


def refreshed(page: str) -> str:
    return page.partition(END_OF_INTRODUCTION)[0] + END_OF_INTRODUCTION + reference_tables()


if __name__ == "__main__":
    path = Path(sys.argv[1])
    write_text(path, refreshed(path.read_text(encoding="utf-8")))
