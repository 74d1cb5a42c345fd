"""Finding which of a log's columns holds what, and asking about any that might matter."""

import re
from collections import Counter
from collections.abc import Sequence

from qsweep.errors import UserError
from qsweep.pipeline.config.write import inline
from qsweep.pipeline.datasets.chunks import Columns, LogSchema, all_headings, numbered
from qsweep.pipeline.spreadsheets.cells import folded

NEXT_FORMS = ("next_{}", "{}_next", "new_{}")
_OBSERVATIONS = ("observation", "observations", "obs", "state", "states")
_MASKS = ("mask", "masks", "action_mask", "action_masks")
USUAL_NAMES = {
    "episode": ("episode", "episode_id", "episode_index", "eps_id", "trajectory", "trajectory_id"),
    "step": ("step", "t", "timestep", "time_step", "step_index", "step_id"),
    "time": ("timestamp", "datetime", "time", "date"),
    "observation": _OBSERVATIONS,
    "action": ("action", "actions"),
    "reward": ("reward", "rewards"),
    "next_observation": tuple(form.format(name) for name in _OBSERVATIONS for form in NEXT_FORMS),
    "terminated": (
        "terminated",
        "terminateds",
        "termination",
        "terminations",
        "terminal",
        "terminals",
    ),
    "truncated": ("truncated", "truncateds", "truncation", "truncations", "timeout", "timeouts"),
    "done": ("done", "dones", "episode_terminals"),
    "mask": _MASKS,
    "next_mask": tuple(form.format(name) for name in _MASKS for form in NEXT_FORMS),
}
"""Each field's headings in qsweep, Gymnasium, D4RL, d3rlpy and RLlib. The first found is taken."""
VECTOR_FIELDS = ("observation", "action", "next_observation", "mask", "next_mask")

_LOOKS_LIKE_NEXT = re.compile(
    r"^next(?!_?(action|reward))|next$|_next_|_(prime|tp1|t\+1)(_|$)|'(_?\d+)?$"
    r"|^(obs|observation|state|s)2(_|$)|^(new|after)_?(obs|state)|(obs\w*|state)_(new|after)"
)
_LOOKS_LIKE_END = re.compile(
    r"termin|truncat|time_?out|time_?limit|(?<![a-z])dones?(?![a-z])|^(is_?|has_|episode_?|game_?)?"
    r"(ends?|ended|finished|over|last|first|starts?|reset|absorbing)$"
)
_LOOKS_LIKE_INSTANCE = re.compile(r"(env|agent|actor|worker|instance|player)_?(id|index|idx)$")
_LOOKS_LIKE_EPISODE = re.compile(r"(episode|eps|traj|trajectory)_?(id|index|idx|number)$")
_IS_AN_ASIDE = re.compile(r"|index|unnamed:_\d+|__index_level_\d+__|infos?([_./].*)?")


def find_columns(place: str, header: Sequence[str], schema: LogSchema) -> Columns:
    """The headings to read for each field that the log has.

    Args:
        place: Where the header is, for messages.
        header: The log's headings, already `folded`.

    Raises:
        UserError: A field is missing, or a column that is not read might matter.
    """
    finder = _Finder(place, header, schema)
    columns: Columns = {}
    for field in USUAL_NAMES:
        if field.endswith("mask") and not schema.masked:
            continue
        if headings := finder.find(field, columns):
            columns[field] = headings
    counts = Counter(header)
    for heading in all_headings(columns):
        if counts[heading] > 1:
            raise UserError(f"{place}: two columns are named {heading}.")
    used = set(all_headings(columns))
    unused = [heading for heading in finder.free if heading not in used]
    if not schema.masked:
        unused = [heading for heading in unused if "mask" not in heading]
    questions = _Questions(place, header, unused, schema)
    questions.ask_for_missing(columns)
    questions.ask_about_unused(columns)
    return columns


class _Finder:
    """The search of one header for each field's columns."""

    def __init__(self, place: str, header: Sequence[str], schema: LogSchema) -> None:
        self._place = place
        self._header = set(header)
        self._schema = schema
        self._given = {field: folded(headings) for field, headings in schema.headings.items()}
        claimed = set(all_headings(self._given))
        self.free = [heading for heading in header if heading not in claimed]
        """The headings that `train.log_columns` does not name."""

    def find(self, field: str, columns: Columns) -> list[str]:
        """A field's headings, if it has any. `columns` has those of the fields before it."""
        given = self._given.get(field, [])
        if given and self._header.issuperset(given):
            if field == "next_observation" and (paired := _paired(given, columns)):
                return paired
            return self._in_order_of_keys(field, given) if field in VECTOR_FIELDS else given
        # The usual names still apply, since only some of several logs may have their own headings.
        if field in VECTOR_FIELDS:
            stems = [*given, *USUAL_NAMES[field]] if len(given) == 1 else USUAL_NAMES[field]
            headings = self._vector(field, stems) or self._twins(field, columns)
        else:
            headings = [name for name in USUAL_NAMES[field] if name in self.free][:1]
        if headings == ["time"] and "date" in self.free:
            headings = ["date", "time"]  # A spreadsheet often has the time of day beside the date.
        if given and not headings:
            absent = next(heading for heading in given if heading not in self._header)
            raise UserError(
                f"{self._place}: no column {absent}, which train.log_columns.{field} names. "
                f"It has: {_listed(self.free)}."
            )
        return headings

    def _vector(self, field: str, stems: Sequence[str]) -> list[str]:
        """The columns of the first stem that has any, whether numbered or named after keys."""
        for stem in stems:
            prefixes = [stem + mark for mark in "_./"]
            if headings := self._numbered(field, stem) or self._by_key(field, prefixes):
                return headings
        return self._by_key(field, [""]) if field in ("observation", "action") else []

    def _with_numbers(self, stem: str) -> dict[int, str]:
        """The headings such as `stem_0`, `stem:0` and `stem[0]`, by their numbers."""
        mark = r"[_:.\[]" if stem in self.free else r"[_:.\[]?"
        pattern = re.compile(rf"{re.escape(stem)}{mark}(\d+)\]?")
        matches = filter(None, map(pattern.fullmatch, self.free))
        return dict(sorted((int(match[1]), match[0]) for match in matches))

    def _numbered(self, field: str, stem: str) -> list[str]:
        """The stem's numbered columns, or the stem alone, whose cells may be lists."""
        by_number = self._with_numbers(stem)
        sizes = self._schema.sizes(field)
        if not by_number:
            return [stem] if stem in self.free else []
        size = len(by_number) if len(by_number) in sizes else sizes[0]
        if list(by_number) in (list(range(size)), list(range(1, size + 1))):
            headings = list(by_number.values())
            if size == 1 and stem in self.free:
                raise UserError(
                    f"{self._place}: {stem} or {headings[0]} could each be the {field}. Rename one."
                )
            return headings
        if missing := [number for number in range(size) if number not in by_number]:
            flaw = f"no column {stem}_{missing[0]}"
        else:
            flaw = f"{by_number[max(by_number)]} is a column too many"
        raise UserError(f"{self._place}: {flaw}. {needs(field, self._schema)}")

    def _keys(self, field: str) -> dict[str, int]:
        """The size of each part of a Dict by its folded key. Other spaces have none."""
        parts = {} if field.endswith("mask") else self._schema.parts(field)
        if any(all(key.isdigit() for key in path) for path in parts):
            return {}
        return {folded([".".join(path)])[0]: size for path, size in parts.items()}

    def _by_key(self, field: str, prefixes: Sequence[str]) -> list[str]:
        """The columns that are named after a Dict's keys, if every key has some."""
        headings: list[str] = []
        for key in self._keys(field):
            spellings = dict.fromkeys(key.replace(".", mark) for mark in "._/")
            names = [prefix + spelling for prefix in prefixes for spelling in spellings]
            key_headings = [name for name in names if name in self.free][:1]
            for name in names:
                key_headings = key_headings or list(self._with_numbers(name).values())
            if not key_headings:
                return []
            headings += key_headings
        return headings

    def _twins(self, field: str, columns: Columns) -> list[str]:
        """Columns such as `next_price`, if there is one for each of the observation's."""
        present = columns.get(field.removeprefix("next_"), [])
        for form in NEXT_FORMS:
            twins = [form.format(heading) for heading in present]
            if set(self.free).issuperset(twins):
                return twins
        return []

    def _in_order_of_keys(self, field: str, headings: list[str]) -> list[str]:
        """The given headings in the order of a Dict's keys, if they name all of its keys.

        Gymnasium sorts a Dict's keys, so their order is often not the one that was written.
        """
        keys = self._keys(field)
        named = [_key_in(heading, list(keys)) for heading in headings]
        if set(named) == set(keys):
            position = {key: number for number, key in enumerate(keys)}
            pairs = sorted(zip(named, headings, strict=True), key=lambda pair: position[pair[0]])
            return [heading for _, heading in pairs]
        wanted = [key for key, size in keys.items() for _ in range(size)]
        for heading, key, wanted_key in zip(headings, named, wanted, strict=False):
            if key and key != wanted_key and len(headings) == len(wanted):
                raise UserError(
                    f"{self._place}: train.log_columns.{field} has {heading} in the place of "
                    f"{wanted_key}. List the columns in the space's order: {_listed(list(keys))}."
                )
        return headings


def _paired(nexts: Sequence[str], columns: Columns) -> list[str]:
    """The next observation's headings in the observation's order.

    The list is empty unless each is a heading of the observation with the same prefix and suffix.
    """
    observation = columns.get("observation", [""])
    for heading in nexts:
        for match in re.finditer(re.escape(observation[0]), heading):
            prefix = heading[: match.start()]
            suffix = heading[match.end() :]
            twins = [prefix + name + suffix for name in observation]
            if sorted(twins) == sorted(nexts):
                return twins
    return []


def _key_in(heading: str, keys: Sequence[str]) -> str:
    """The longest key whose words are in the heading, or else an empty string."""

    def words(name: str) -> str:
        return "_{}_".format(re.sub(r"[\W_]+", "_", name))

    return max((key for key in keys if words(key) in words(heading)), key=len, default="")


class _Questions:
    """The errors about missing or unused columns, which end with the lines to add to the params."""

    def __init__(
        self, place: str, header: Sequence[str], unused: list[str], schema: LogSchema
    ) -> None:
        self._place = place
        self._header = header
        self._unused = [heading for heading in unused if not _IS_AN_ASIDE.fullmatch(heading)]
        self._ends = list(filter(_LOOKS_LIKE_END.search, unused))
        self._nexts = list(filter(_LOOKS_LIKE_NEXT.search, unused))
        self._instances = list(filter(_LOOKS_LIKE_INSTANCE.search, unused))
        self._episodes = list(filter(_LOOKS_LIKE_EPISODE.search, unused))
        self._schema = schema

    def ask_for_missing(self, columns: Columns) -> None:
        """Raise a `UserError` if a required field has no column."""
        required = ["observation", "action", "reward"]
        if self._schema.masked:
            required.append("mask")
        missing = [field for field in required if field not in columns]
        if not missing:
            return
        sizes = {field: self._schema.sizes(field)[0] for field in missing if field != "reward"}
        lines = {field: _placeholder(sizes.get(field, 1)) for field in missing}
        if len(missing) == 1 and len(self._unused) == sizes.get(missing[0], 1):
            lines[missing[0]] = inline(self._unused)
        needed = " ".join(needs(field, self._schema) for field in sizes)
        flaw = f"no column {', '.join(missing)}. It has: {_listed(self._header)}. {needed}"
        raise self._error(f"{flaw.strip()} To name the log's own headings, add", lines)

    def ask_about_unused(self, columns: Columns) -> None:
        """Raise a `UserError` if `done` is ambiguous, or if an unused column might matter."""
        self._ask_about_done(columns)
        self._ask_about_next_observations(columns)
        self._ask_about_ends(columns)
        self._ask_about_labels(columns)
        self._ask_about_unknown(columns)

    def _ask_about_done(self, columns: Columns) -> None:
        if "done" in columns and not columns.keys() & {"terminated", "truncated"}:
            done = columns["done"][0]
            raise self._error(
                f"{done} does not say whether an episode was over, or only met a time limit. Add "
                "this if it was over, and write truncated in place of terminated if it was not",
                {"terminated": inline(done)},
            )

    def _ask_about_next_observations(self, columns: Columns) -> None:
        if self._nexts:
            field = "next_mask" if "mask" in self._nexts[0] else "next_observation"
            size = len(self._nexts)
            paired = self._nexts if size == 1 else _paired(self._nexts, columns)
            headings = inline(paired) if paired else _placeholder(size)
            guess = {} if field in columns else {field: headings}
            raise self._use_or_ignore(self._nexts, "what was seen after the step", guess)

    def _ask_about_ends(self, columns: Columns) -> None:
        if self._ends:
            is_limit = re.search("truncat|time", self._ends[0])
            field = "truncated" if is_limit or "terminated" in columns else "terminated"
            marks_start = re.search("first|start", self._ends[0])
            guess = {} if marks_start else {field: inline(columns.get(field, []) + self._ends[:1])}
            raise self._use_or_ignore(self._ends[:1], "where an episode ends", guess)

    def _ask_about_labels(self, columns: Columns) -> None:
        labels = self._instances + ([] if "episode" in columns else self._episodes)
        if labels and "next_observation" not in columns:
            guess = {"episode": inline(columns.get("episode", []) + labels)}
            raise self._use_or_ignore(labels, "which episode a row belongs to", guess)

    def _ask_about_unknown(self, columns: Columns) -> None:
        # Without these fields, any other column might be the one that tells episodes apart.
        lacking = []
        if "terminated" not in columns:
            lacking.append("terminated")
        if "episode" not in columns and "next_observation" not in columns:
            lacking.append("episode")
        if lacking and self._unused:
            raise self._error(
                f"no column {' or '.join(lacking)}, and qsweep does not know "
                f"{_listed(self._unused)}. Give each to its field, such as `{lacking[-1]}: "
                f"{self._unused[0]}`, or ignore it by adding",
                self._ignoring(self._unused),
            )

    def _use_or_ignore(self, headings: list[str], meaning: str, guess: dict[str, str]) -> UserError:
        """The error for unused columns, with the lines that would read or ignore them.

        Args:
            meaning: What the columns may hold.
            guess: The entries of `train.log_columns` that would read them, if any can be guessed.
        """
        flaw = f"{_listed(headings)} may hold {meaning}."
        if not guess:
            return self._error(f"{flaw} To learn without that, add", self._ignoring(headings))
        ignoring = self._ignoring(headings)["ignored"]
        return self._error(f"{flaw} If not, add `ignored: {ignoring}` in place of", guess)

    def _ignoring(self, headings: list[str]) -> dict[str, str]:
        return {"ignored": inline([*self._schema.headings.get("ignored", ()), *headings])}

    def _error(self, flaw: str, lines: dict[str, str]) -> UserError:
        """An error that ends with `train.log_columns` as it would be with these entries added."""
        given = {field: inline(list(names)) for field, names in self._schema.headings.items()}
        entries = [f"    {field}: {value}" for field, value in (given | lines).items()]
        return UserError(
            "\n".join([f"{self._place}: {flaw}:", "train:", "  log_columns:", *entries])
        )


def needs(field: str, schema: LogSchema) -> str:
    """A sentence on the values that the task needs for one of the `VECTOR_FIELDS`."""
    names = numbered(field, schema.sizes(field)[0])
    span = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"
    unit = f"value of {schema.team.observation_space}"
    if field == "action":
        unit = "part of the action"
    elif field.endswith("mask"):
        unit = "action. To learn without masks, set agent.use_action_mask: false"
    return f"The task needs {span}, one for each {unit}."


def _placeholder(size: int) -> str:
    return "HEADING" if size == 1 else "[HEADING, HEADING, ...]"


def _listed(headings: Sequence[str]) -> str:
    return ", ".join(filter(None, headings))[:200]
