"""DQN experiments that repeat exactly.

The names in `__all__` are the public API, with the environments that `docs/python-api.md` lists.
Each is imported when first used, so that `import qsweep` costs nothing.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from qsweep.errors import QsweepError, StopRun, UserError
from qsweep.version import VERSION

if TYPE_CHECKING:
    from qsweep.models.plugin import Plugin
    from qsweep.pipeline.analysis.compare import compare
    from qsweep.pipeline.analysis.comparison import Comparison
    from qsweep.pipeline.analysis.run_table import Runs, runs
    from qsweep.pipeline.analysis.statistics import Estimate
    from qsweep.pipeline.benchmark.run_benchmark import benchmark
    from qsweep.pipeline.benchmark.summary import BenchmarkResult
    from qsweep.pipeline.config.load import load_config
    from qsweep.pipeline.config.schema import Config
    from qsweep.pipeline.policy.policy import Policy, load_policy
    from qsweep.pipeline.stages.evaluate import Evaluation, evaluate
    from qsweep.pipeline.stages.render import render
    from qsweep.pipeline.stages.train import Training, train
    from qsweep.pipeline.stages.verify import Verification, verify
    from qsweep.pipeline.sweep.run_sweep import sweep
    from qsweep.pipeline.sweep.trials import SweepResult
    from qsweep.pipeline.training.events import Logged, Stepped

__version__ = VERSION
__all__ = [
    "BenchmarkResult",
    "Comparison",
    "Config",
    "Estimate",
    "Evaluation",
    "Logged",
    "Plugin",
    "Policy",
    "QsweepError",
    "Runs",
    "Stepped",
    "StopRun",
    "SweepResult",
    "Training",
    "UserError",
    "Verification",
    "benchmark",
    "compare",
    "evaluate",
    "load_config",
    "load_policy",
    "render",
    "runs",
    "sweep",
    "train",
    "verify",
]

_NAMES_BY_MODULE = {
    "models.plugin": ["Plugin"],
    "pipeline.analysis.compare": ["compare"],
    "pipeline.analysis.comparison": ["Comparison"],
    "pipeline.analysis.statistics": ["Estimate"],
    "pipeline.benchmark.summary": ["BenchmarkResult"],
    "pipeline.benchmark.run_benchmark": ["benchmark"],
    "pipeline.config.load": ["load_config"],
    "pipeline.config.schema": ["Config"],
    "pipeline.analysis.run_table": ["Runs", "runs"],
    "pipeline.stages.evaluate": ["Evaluation", "evaluate"],
    "pipeline.stages.render": ["render"],
    "pipeline.stages.train": ["Training", "train"],
    "pipeline.sweep.trials": ["SweepResult"],
    "pipeline.sweep.run_sweep": ["sweep"],
    "pipeline.training.events": ["Logged", "Stepped"],
    "pipeline.policy.policy": ["Policy", "load_policy"],
    "pipeline.stages.verify": ["Verification", "verify"],
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return pkgutil.resolve_name(f"qsweep.{module}:{name}")
    raise AttributeError(f"module 'qsweep' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
