"""Resume state on disk: arrays and JSON, checksummed, with the one before kept as a fallback.

A checkpoint is one safetensors file. Replay's arrays, the rings, are too large for that, so it
names block files that hold them. A block whose rows have not changed is not written again, so a
large replay costs only what is new in it.
"""

import json
import logging
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from qsweep.errors import QsweepError, UserError
from qsweep.files import remove_partial_files, replacing, write_bytes
from qsweep.models.replay.ring import Ring
from qsweep.pipeline.formats import VERSIONS, check_version
from qsweep.pipeline.formats.resume import stored_times

BLOCK_BYTES = 32 * 2**20
OBJECT_BYTES = 1024
"""The assumed size of each `bytes` object in a ring, to choose the size of blocks."""
TREE = "tree"
"""The name of the tensor that holds the state's JSON, in which references stand for arrays."""
JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
MIN_SECRET_LENGTH = 8
DAMAGE = (OSError, ValueError, LookupError, safetensors.SafetensorError)
"""The errors that reading a damaged checkpoint may raise."""

logger = logging.getLogger("qsweep")
Block = dict[str, Any]
"""The name and the checksum of a block's file."""


class Checkpoints:
    """The checkpoints of one run, in one folder. The caller must be the folder's only user."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._serial = max((_serial(path) for path in self._files()), default=0)
        self._last_file: Path | None = None
        self._blocks: dict[str, Block] = {}
        self.version = VERSIONS["resume state"]
        """The format version of the state that was last loaded."""

    def _files(self) -> list[Path]:
        """The checkpoint files, newest first. Each name holds a serial number and a checksum."""
        pattern = f"checkpoint-{'[0-9]' * 9}-{'?' * 8}.safetensors"
        return sorted(self.folder.glob(pattern), reverse=True)

    def save(self, state: Any, variables: Iterable[str] = ()) -> None:
        """Write a checkpoint, and delete all the others but the one last saved or loaded.

        Args:
            state: Dicts and lists of arrays, rings and values that JSON can hold.
            variables: The names of environment variables that may hold secrets. Where the state
                holds the value of one, the checkpoint names the variable instead.
        """
        self._serial += 1
        tensors: dict[str, np.ndarray] = {}
        blocks: dict[str, Block] = {}
        try:
            tree = self._pack(state, "", tensors, blocks)
            tree_json = _hidden(json.dumps(tree), variables)
            tensors[TREE] = np.frombuffer(tree_json.encode(), np.uint8)
            header = json.dumps({"format": "resume state", "version": VERSIONS["resume state"]})
            data = safetensors.numpy.save(tensors, {"qsweep": header})
            file = self.folder / f"checkpoint-{self._serial:09}-{zlib.crc32(data):08x}.safetensors"
            write_bytes(file, data)
        except QsweepError as error:
            for unfinished in self.folder.glob(f"block-{self._serial:09}-*"):
                unfinished.unlink()
            kept = " The last checkpoint is kept: make room, and run the same command again."
            raise QsweepError(f"{error}{kept if self._last_file else ''}") from error
        needed = {block["file"] for block in (*blocks.values(), *self._blocks.values())}
        needed |= {path.name for path in (file, self._last_file) if path}
        self._last_file = file
        self._blocks = blocks
        for path in [*self._files(), *self.folder.glob("block-*")]:
            if path.name not in needed:
                path.unlink()

    def _pack(
        self, value: Any, path: str, tensors: dict[str, np.ndarray], blocks: dict[str, Block]
    ) -> Any:
        """Turn a part of the state into JSON values, and write the changed blocks of its rings.

        Args:
            path: The place of `value` in the state, which identifies a ring between saves.
            tensors: The arrays met so far, to which those of `value` are added.
            blocks: The blocks of the rings met so far, to which those of `value` are added.
        """
        if isinstance(value, dict):
            return {key: self._pack(value[key], f"{path}/{key}", tensors, blocks) for key in value}
        if isinstance(value, list):
            return [
                self._pack(item, f"{path}/{i}", tensors, blocks) for i, item in enumerate(value)
            ]
        if isinstance(value, np.ndarray):
            name = str(len(tensors))
            tensors[name] = np.asarray(value, order="C")
            return {"$array": name}
        if isinstance(value, Ring):
            spans = []
            for start, stop in _spans(value):
                key = f"{path}/{start}@{value.version(start, stop)}"
                blocks[key] = self._blocks.get(key) or self._write_block(
                    value.array[start:stop], f"block-{self._serial:09}-{len(blocks)}"
                )
                spans.append({"key": key, "start": start, "stop": stop, **blocks[key]})
            layout = [value.array.shape, value.array.dtype.name, value.written, value.unsettled]
            return {"$ring": layout, "blocks": spans}
        return value

    def _write_block(self, rows: np.ndarray, name: str) -> Block:
        data = _as_bytes(rows)
        with replacing(self.folder / name) as partial:
            partial.write_bytes(data)
        return {"file": name, "checksum": zlib.crc32(data)}

    def clear(self) -> None:
        """Delete every checkpoint, so that the run starts again."""
        for path in [*self._files(), *self.folder.glob("block-*")]:
            path.unlink()

    def newest_name(self) -> str:
        """The name of the newest checkpoint's file. Its checksum makes it stand for the state."""
        return self._files()[0].name

    def outline(self) -> Any:
        """The newest readable state, without its arrays, or None."""
        for file in self._files():
            try:
                with safetensors.safe_open(file, "np") as opened:
                    tree = json.loads(_tree_json(opened.get_tensor(TREE)))
                version = _version(file)
            except DAMAGE:
                continue
            check_version("resume state", version, file)
            return tree
        return None

    def load(self, tidy: bool = True) -> Any:
        """The newest state that is whole, or None.

        Args:
            tidy: Whether to delete half-written files, which only the folder's user may do.
        """
        if tidy:
            remove_partial_files(self.folder)
        files = self._files()
        for file in files:
            try:
                state, self._blocks = self._read(file)
            except UserError:
                raise
            except DAMAGE as error:
                fallback = "Starting afresh" if file == files[-1] else "Trying the one before"
                logger.warning("The checkpoint %s is damaged (%s). %s.", file, error, fallback)
            else:
                self._last_file = file
                return state
        return None

    def _read(self, file: Path) -> tuple[Any, dict[str, Block]]:
        """The state in a checkpoint file, and the blocks that it refers to."""
        checksum = int(file.stem.split("-")[2], 16)
        tensors = safetensors.numpy.load(_verified(file, checksum))
        version = _version(file)
        self.version = version
        check_version("resume state", version, file)
        blocks: dict[str, Block] = {}

        def unpack(packed: dict[str, Any]) -> Any:
            if "$array" in packed:
                return tensors[packed["$array"]].copy()
            if "$ring" not in packed:
                return packed
            shape, dtype, written, unsettled = packed["$ring"]
            array = np.zeros(shape, dtype)
            for block in packed["blocks"]:
                data = _verified(self.folder / Path(block["file"]).name, block["checksum"])
                rows = stored_times(version, array, slice(block["start"], block["stop"]))
                rows[...] = _from_bytes(data, dtype, rows.size).reshape(rows.shape)
                blocks[block["key"]] = {"file": block["file"], "checksum": block["checksum"]}
            return Ring(array, written, unsettled)

        state = json.loads(_tree_json(tensors[TREE]), object_hook=unpack)
        return state, blocks


def _tree_json(tensor: np.ndarray) -> str:
    """The JSON text in a checkpoint's `TREE` tensor, with its secrets put back."""
    return _revealed(tensor.tobytes().decode())


def _forms(variable: str) -> list[str]:
    """The forms of a variable's value in a JSON string: as it is, and as Python's `repr` has it."""
    value = os.environ.get(variable, "")
    return [json.dumps(form)[1:-1] for form in (value, repr(value)[1:-1])]


def _hidden(tree: str, variables: Iterable[str]) -> str:
    """The JSON text with a placeholder wherever a string holds one of these variables' values."""
    secrets = {
        form: f"<secret {index} {name}>"
        for name in variables
        for index, form in enumerate(_forms(name))
        if len(form) >= MIN_SECRET_LENGTH
    }
    if not secrets:
        return tree
    pattern = re.compile("|".join(map(re.escape, sorted(secrets, key=len, reverse=True))))

    def hide_in_string(string: re.Match[str]) -> str:
        return pattern.sub(lambda match: secrets[match[0]], string[0])

    return JSON_STRING.sub(hide_in_string, tree)


def _revealed(tree: str) -> str:
    """The JSON text with each placeholder of `_hidden` replaced by its variable's present value."""

    def value_of(placeholder: re.Match[str]) -> str:
        index, variable = placeholder.groups()
        return _forms(variable)[int(index)]

    return re.sub(r"<secret ([01]) ([^>]+)>", value_of, tree)


def _version(file: Path) -> int:
    with safetensors.safe_open(file, "np") as opened:
        return json.loads(opened.metadata()["qsweep"])["version"]


def _serial(file: Path) -> int:
    return int(file.stem.split("-")[1])


def _spans(ring: Ring) -> Iterator[tuple[int, int]]:
    """The first row and the end of each block of the ring's written rows."""
    used = min(ring.written, len(ring.array))
    row = ring.array[0]
    row_bytes = row.size * OBJECT_BYTES if row.dtype == object else row.nbytes
    rows = max(1, BLOCK_BYTES // row_bytes)
    return ((start, min(start + rows, used)) for start in range(0, used, rows))


def _as_bytes(rows: np.ndarray) -> bytes | memoryview:
    """The content of a block's file.

    `bytes` objects are stored as all their lengths, and then all their contents.
    """
    if rows.dtype != object:
        return np.ascontiguousarray(rows).data
    lengths = np.array(list(map(len, rows.flat)), "<u4")
    return lengths.tobytes() + b"".join(rows.flat)


def _from_bytes(data: bytes, dtype: str, count: int) -> np.ndarray:
    """The flat array of the `count` items that `_as_bytes` stored."""
    if dtype != "object":
        return np.frombuffer(data, dtype)
    lengths = np.frombuffer(data, "<u4", count)
    ends = accumulate(lengths.tolist(), initial=lengths.nbytes)
    return np.array([data[start:end] for start, end in pairwise(ends)], object)


def _verified(file: Path, checksum: int) -> bytes:
    """The content of a file, which must have this CRC-32."""
    data = file.read_bytes()
    if zlib.crc32(data) != checksum:
        raise ValueError(f"{file.name} fails its checksum")
    return data
