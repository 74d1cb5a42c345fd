"""Resume state on disk: arrays and JSON, checksummed, with the one before kept as a fallback.

A checkpoint is one safetensors file, which names block files that hold its rings. A block whose
rows have not changed is not written again, so a large replay costs only what is new in it.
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
"""What each `bytes` object in a ring is taken to hold, to choose the size of blocks."""
TREE = "tree"
JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
MIN_SECRET_LENGTH = 8
DAMAGE = (OSError, ValueError, LookupError, safetensors.SafetensorError)

logger = logging.getLogger("qsweep")
Block = dict[str, Any]


class Checkpoints:
    """The caller must be the folder's only user."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._serial = max((_serial(path) for path in self._files()), default=0)
        self._last_file: Path | None = None
        self._blocks: dict[str, Block] = {}
        self.version = VERSIONS["resume state"]
        """That of the state that was last loaded."""

    def _files(self) -> list[Path]:
        return sorted(
            self.folder.glob(f"checkpoint-{'[0-9]' * 9}-{'?' * 8}.safetensors"), reverse=True
        )

    def save(self, state: Any, variables: Iterable[str] = ()) -> None:
        """Where the state holds the value of one of these environment variables, it names that."""
        self._serial += 1
        tensors: dict[str, np.ndarray] = {}
        blocks: dict[str, Block] = {}
        try:
            tree = self._pack(state, "", tensors, blocks)
            tensors[TREE] = np.frombuffer(_hidden(json.dumps(tree), variables).encode(), np.uint8)
            about = json.dumps({"format": "resume state", "version": VERSIONS["resume state"]})
            data = safetensors.numpy.save(tensors, {"qsweep": about})
            file = self.folder / f"checkpoint-{self._serial:09}-{zlib.crc32(data):08x}.safetensors"
            write_bytes(file, data)
        except QsweepError as error:
            for unfinished in self.folder.glob(f"block-{self._serial:09}-*"):
                unfinished.unlink()
            kept = " The last checkpoint is kept: make room, and run the same command again."
            raise QsweepError(f"{error}{kept if self._last_file else ''}") from error
        needed = {block["file"] for block in (*blocks.values(), *self._blocks.values())}
        needed |= {path.name for path in (file, self._last_file) if path}
        self._last_file, self._blocks = file, blocks
        for path in [*self._files(), *self.folder.glob("block-*")]:
            if path.name not in needed:
                path.unlink()

    def _pack(
        self, value: Any, path: str, tensors: dict[str, np.ndarray], blocks: dict[str, Block]
    ) -> Any:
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
        """It holds a checksum, so it stands for the state."""
        return self._files()[0].name

    def outline(self) -> Any:
        """The newest readable state, without its arrays, or None."""
        for file in self._files():
            try:
                with safetensors.safe_open(file, "np") as opened:
                    tree = json.loads(_revealed(opened.get_tensor(TREE).tobytes().decode()))
                version = _version(file)
            except DAMAGE:
                continue
            check_version("resume state", version, file)
            return tree
        return None

    def load(self, tidy: bool = True) -> Any:
        """The newest state that is whole, or None. Only the folder's user may `tidy` it."""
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
        tensors = safetensors.numpy.load(_verified(file, int(file.stem.split("-")[2], 16)))
        version = self.version = _version(file)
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

        return json.loads(_revealed(tensors[TREE].tobytes().decode()), object_hook=unpack), blocks


def _forms(variable: str) -> list[str]:
    """How its value looks inside a JSON string: as it is, and as Python's `repr` has it."""
    value = os.environ.get(variable, "")
    return [json.dumps(form)[1:-1] for form in (value, repr(value)[1:-1])]


def _hidden(tree: str, variables: Iterable[str]) -> str:
    secrets = {
        form: f"<secret {index} {name}>"
        for name in variables
        for index, form in enumerate(_forms(name))
        if len(form) >= MIN_SECRET_LENGTH
    }
    if not secrets:
        return tree
    pattern = re.compile("|".join(map(re.escape, sorted(secrets, key=len, reverse=True))))
    return JSON_STRING.sub(lambda text: pattern.sub(lambda found: secrets[found[0]], text[0]), tree)


def _revealed(tree: str) -> str:
    return re.sub(r"<secret ([01]) ([^>]+)>", lambda found: _forms(found[2])[int(found[1])], tree)


def _version(file: Path) -> int:
    with safetensors.safe_open(file, "np") as opened:
        return json.loads(opened.metadata()["qsweep"])["version"]


def _serial(file: Path) -> int:
    return int(file.stem.split("-")[1])


def _spans(ring: Ring) -> Iterator[tuple[int, int]]:
    used = min(ring.written, len(ring.array))
    row = ring.array[0]
    rows = max(1, BLOCK_BYTES // (row.size * OBJECT_BYTES if row.dtype == object else row.nbytes))
    return ((start, min(start + rows, used)) for start in range(0, used, rows))


def _as_bytes(rows: np.ndarray) -> bytes | memoryview:
    """`bytes` objects are stored as all their lengths, and then all their contents."""
    if rows.dtype != object:
        return np.ascontiguousarray(rows).data
    return np.array(list(map(len, rows.flat)), "<u4").tobytes() + b"".join(rows.flat)


def _from_bytes(data: bytes, dtype: str, count: int) -> np.ndarray:
    if dtype != "object":
        return np.frombuffer(data, dtype)
    lengths = np.frombuffer(data, "<u4", count)
    ends = accumulate(lengths.tolist(), initial=lengths.nbytes)
    return np.array([data[start:end] for start, end in pairwise(ends)], object)


def _verified(file: Path, checksum: int) -> bytes:
    data = file.read_bytes()
    if zlib.crc32(data) != checksum:
        raise ValueError(f"{file.name} fails its checksum")
    return data
