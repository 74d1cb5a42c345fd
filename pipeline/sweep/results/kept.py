"""The study and the charts of a sweep's trials, which are made again only if the trials differ.

They take longer to make than all else that a finished sweep does when it is run again. The trials
themselves always come from runs whose identity has just been checked.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import matplotlib

from qsweep.files import digest, write_bytes
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.sweep.points import Points
from qsweep.pipeline.sweep.results.report import SearchCharts, draw_search
from qsweep.pipeline.sweep.results.study import study_file
from qsweep.pipeline.sweep.trials import Trial


def study_and_charts(
    outputs: Outputs, config: Config, sweep_id: str, trials: Sequence[Trial]
) -> tuple[bytes, SearchCharts]:
    """The content of study.db, and the charts of the search.

    Args:
        sweep_id: The sweep's identity, which covers qsweep's code and the version of Optuna.
    """
    # A digest sorts a mapping's keys, and both results follow the order of the space.
    inputs = [sweep_id, repr(config), repr(trials)]
    # To ask for the backend would make Matplotlib choose one.
    style = {name: matplotlib.rcParams[name] for name in matplotlib.rcParams if name != "backend"}
    study = _kept(
        outputs.kept_study, inputs, lambda: study_file(Points(config).space, config.sweep, trials)
    )
    charts = _kept(
        outputs.kept_charts,
        [*inputs, matplotlib.__version__, repr(style)],
        lambda: json.dumps(draw_search(config, trials)).encode(),
    )
    return study, SearchCharts(*json.loads(charts))


def _kept(file: Path, inputs: list[str], make: Callable[[], bytes]) -> bytes:
    """What `make` gives, from the file if that is undamaged and was made from these inputs."""

    def checksum(content: bytes) -> bytes:
        return digest([inputs, digest(content)]).encode()

    with suppress(OSError):
        stored_checksum, _, content = file.read_bytes().partition(b"\n")
        if stored_checksum == checksum(content):
            return content
    content = make()
    write_bytes(file, checksum(content) + b"\n" + content)
    return content
