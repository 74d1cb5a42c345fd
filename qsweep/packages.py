"""Where qsweep's own source lies.

In a clone, three of its packages are beside it. The links to them are only for the checkers, and
may be plain files on Windows.
"""

from importlib.util import find_spec
from pathlib import Path


def source_files() -> dict[str, Path]:
    """Every source file of qsweep, by its name in an installed copy, such as `models/dqn.py`."""
    files = {path.name: path for path in Path(__file__).parent.glob("*.py")}
    for package in ("envs", "models", "pipeline"):
        spec = find_spec(f"qsweep.{package}")
        assert spec and spec.origin
        folder = Path(spec.origin).parent
        for path in folder.rglob("*.py"):
            files[f"{package}/{path.relative_to(folder).as_posix()}"] = path
    return dict(sorted(files.items()))
