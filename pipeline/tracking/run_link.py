"""Which MLflow run made some trained policies. It is kept apart: cached outputs hold no run id."""

import json
import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from qsweep.errors import QsweepError
from qsweep.files import digest, project_root, state_folder, write_json
from qsweep.pipeline.config.keys import flatten
from qsweep.pipeline.config.load import with_values
from qsweep.pipeline.evaluation.trained_policies import TrainFolder
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.provenance import Provenance, policy_digests, replaced_policies
from qsweep.pipeline.tracking.labels import params_read, run_name
from qsweep.pipeline.tracking.recorder import Recorder
from qsweep.pipeline.tracking.tracker import Tracker

logger = logging.getLogger("qsweep")


@dataclass
class RunLink:
    """The key of a training's MLflow run, by which later stages add to that run."""

    key: str
    evaluations: int = 0
    """How many evaluations have been logged.

    MLflow keeps a metric's first value at a step, so each new evaluation takes the next step.
    """

    @classmethod
    def of(cls, outputs: Outputs) -> Self:
        """The saved link of these outputs, or else a new one.

        After a pull or a run-cache hit there is no such run, and the new key starts one.
        """
        try:
            stored = json.loads(_path(outputs).read_bytes())
            return cls(stored["key"], stored["evaluations"])
        except (OSError, ValueError, LookupError, TypeError):
            return cls(_identity(outputs))

    def save(self, outputs: Outputs) -> None:
        """Keep the link for later stages. A failure to do so is only a warning."""
        try:
            write_json(_path(outputs), asdict(self))
        except (OSError, QsweepError) as error:
            logger.warning("Later stages will log to an MLflow run of their own: %s", error)


def reopened(
    tracker: Tracker, trained: TrainFolder, link: RunLink, provenance: Provenance, tag: str | None
) -> Recorder:
    """The recorder of the training, for a later stage to add to.

    Args:
        tag: The name of conditions other than training's, which get MLflow runs of their own.
    """
    as_trained = with_values(trained.task.config, {"env": trained.record.params["env"]})
    name = run_name(as_trained)
    params = params_read(replace(trained.task, config=as_trained))
    if tag:
        name = f"{name}, under {tag}"
        params |= dict(flatten(provenance.conditions, "scored_under."))
    recorder = Recorder(tracker, link.key, name, params)
    recorder.run.tags({f"conditions.{key}": value for key, value in provenance.conditions.items()})
    for seed in trained.finished:
        run = recorder.seed_run(seed)
        if seed in provenance.policies:
            run.tags({"policy_digest": provenance.policies[seed]})
    return recorder


def _identity(outputs: Outputs) -> str:
    """A digest of the training, under which its link is saved.

    Other conditions, or a policy that someone has replaced, change it: their scores do not belong
    in training's run.
    """
    identity = digest(outputs.summary.read_bytes())
    digests = policy_digests(outputs)
    others = [outputs.tag, *(digests[seed] for seed in replaced_policies(outputs))]
    return digest([identity, others]) if any(others) else identity


def _path(outputs: Outputs) -> Path:
    return state_folder(project_root()) / "runs" / f"{_identity(outputs)}.json"
