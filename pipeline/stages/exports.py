"""Noticing ONNX exports of policies that training has since replaced."""

import logging
from collections.abc import Mapping
from pathlib import Path

from qsweep.pipeline.artifacts import EXPORT_MARK, Outputs

logger = logging.getLogger("qsweep")


def name_stale_exports(outputs: Outputs, before: Mapping[int, str], now: Mapping[int, str]) -> None:
    """`before` and `now` are the policies' digests, by seed."""
    gone = {seed: policy for seed, policy in before.items() if policy not in now.values()}
    exports = {*outputs.root.rglob("*.onnx"), *Path().glob("*.onnx")} if gone else ()
    for path in sorted(filter(Path.is_file, exports)):
        content = path.read_bytes()
        if any(f"{EXPORT_MARK}{policy}".encode() in content for policy in gone.values()):
            logger.warning(
                "%s is stale: it is of an earlier policy. `qsweep export` renews it.", path
            )
