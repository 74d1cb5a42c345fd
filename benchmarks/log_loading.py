"""How long a log of CartPole's shape takes to load, and how much memory that takes.

python -m benchmarks.log_loading [ROWS ...]
"""

import sys
import tempfile
import time
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from gymnasium import spaces

from benchmarks.harness import isolated, print_header, print_row
from qsweep.envs.actions import Actions, Layout
from qsweep.envs.vector import TeamSpec
from qsweep.pipeline.datasets.chunks import LogSchema
from qsweep.pipeline.datasets.read import read_log

OBSERVATION_SIZE, EPISODE_LENGTH, ROWS_AT_ONCE = 4, 200, 100_000
FILES = {"CSV": "log.csv", "CSV with `;` and decimal commas": "log.txt", "Parquet": "log.parquet"}


def random_rows(start: int, count: int) -> pa.Table:
    """The floats have all 17 digits, which is the slowest case for text."""
    rng, rows = np.random.default_rng(start), np.arange(start, start + count)
    return pa.table(
        {
            "episode": rows // EPISODE_LENGTH,
            **{f"observation_{i}": rng.normal(size=count) for i in range(OBSERVATION_SIZE)},
            "action": rng.integers(2, size=count),
            "reward": rng.normal(size=count),
            "terminated": rows % EPISODE_LENGTH == EPISODE_LENGTH - 1,
        }
    )


def with_decimal_commas(table: pa.Table) -> pa.Table:
    columns = [pc.replace_substring(column.cast(pa.string()), ".", ",") for column in table.columns]
    return pa.table(columns, table.column_names)


def write(path: Path, rows: int) -> dict[str, float]:
    tables = (random_rows(i, min(ROWS_AT_ONCE, rows - i)) for i in range(0, rows, ROWS_AT_ONCE))
    if path.suffix == ".txt":
        tables = map(with_decimal_commas, tables)
    first = next(tables)
    if path.suffix == ".parquet":
        writer = pq.ParquetWriter(path, first.schema)
    else:
        delimiter = ";" if path.suffix == ".txt" else ","
        options = pyarrow.csv.WriteOptions(delimiter=delimiter, quoting_style="none")
        writer = pyarrow.csv.CSVWriter(str(path), first.schema, write_options=options)
    with writer:
        for table in chain([first], tables):
            writer.write_table(table)
    return {"file_mb": path.stat().st_size / 2**20}


def load(path: Path) -> dict[str, float]:
    actions = Actions.of(spaces.Discrete(2), "the task", Layout())
    team = TeamSpec(1, spaces.Box(-np.inf, np.inf, (OBSERVATION_SIZE,)), actions.names, actions)
    start, cpu_start = time.perf_counter(), time.process_time()
    log = read_log(str(path), LogSchema(team, masked=False)).log
    return {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": time.process_time() - cpu_start,
        "arrays_mb": sum(array.nbytes for array in log if array is not None) / 2**20,
    }


def main() -> None:
    print_header("Format", "Rows", "File, MB", "Seconds", "CPU seconds", "Arrays, MB", "Peak, MB")
    for name, file in FILES.items():
        for rows in map(int, sys.argv[1:] or [10**6, 10**7]):
            with tempfile.TemporaryDirectory() as folder:
                # A child process inherits the peak memory of its parent, which must stay low.
                path = Path(folder, file)
                size, loaded = isolated(write, path, rows), isolated(load, path)
            times = [f"{loaded[key]:.1f}" for key in ("seconds", "cpu_seconds")]
            memory = [f"{loaded[key]:,.0f}" for key in ("arrays_mb", "peak_mb")]
            print_row(name, f"{rows:,}", f"{size['file_mb']:,.0f}", *times, *memory)


if __name__ == "__main__":
    main()
