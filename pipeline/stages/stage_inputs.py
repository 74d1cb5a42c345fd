"""The file that DVC watches for each stage, which lists all that the stage's results depend on.

What a stage reads is known only once it has run. So the stage adds that to its file as it ends,
before DVC takes the file's hash. `environment-setup` writes the same again only if it has checked
that very run. So DVC skips or restores a stage only where qsweep would reuse the result.
"""

import json
from contextlib import suppress
from typing import Any

from qsweep.errors import UserError
from qsweep.files import digest, write_json
from qsweep.pipeline.cache.identity import changes, fingerprint, installed_version
from qsweep.pipeline.cache.own_code import stage_code
from qsweep.pipeline.config.keys import params_of, training_params
from qsweep.pipeline.config.schema import EVALUATE, RENDER, TRAIN, Config
from qsweep.pipeline.outputs.dvc_stages import pull_outputs
from qsweep.pipeline.outputs.paths import Outputs
from qsweep.pipeline.outputs.provenance import read_provenance
from qsweep.pipeline.outputs.run_record import Episode
from qsweep.pipeline.outputs.train_folder import read_training
from qsweep.pipeline.task.devices import why_not_portable
from qsweep.pipeline.task.task import Task
from qsweep.pipeline.user_code.inputs import Inputs

STAGE_LIBRARIES = {
    TRAIN: (),
    EVALUATE: ("matplotlib", "pillow", "imageio-ffmpeg"),
    RENDER: ("pillow", "imageio-ffmpeg"),
}
"""The libraries whose versions each stage's results depend on, besides those of a run."""


def write_stage_inputs(task: Task, outputs: Outputs) -> None:
    """Write the file that DVC watches for each of the stages after `environment-setup`."""
    config = task.config
    outputs.refuse_to_overwrite(outputs.stage_inputs, map(outputs.stage_input, STAGE_LIBRARIES))
    inputs = fingerprint(task, config.train.seeds)
    used = _what_was_used(task, outputs, inputs)
    for stage, libraries in STAGE_LIBRARIES.items():
        versions = {
            "code": stage_code(stage),
            **{name: installed_version(name) for name in libraries},
        }
        content: dict[str, Any] = {
            "params": params_of(config, stage),
            "stage": versions,
            "fingerprint": inputs,
        }
        if stage == EVALUATE:
            content["has_video"] = config.render.episodes > 0
        write_json(outputs.stage_input(stage), content | used[stage])


def _what_was_used(task: Task, outputs: Outputs, inputs: Inputs) -> dict[str, dict[str, Any]]:
    """The entries that each stage has added to its file, as far as they still hold."""
    training = _checked_training(task, outputs, inputs)
    if training is None and pull_outputs(STAGE_LIBRARIES):
        training = _checked_training(task, outputs, inputs)
    used = {TRAIN: training or {"reads": {}, "runs": "to be trained"}}
    for stage, folder in ((EVALUATE, outputs.evaluate), (RENDER, outputs.rollouts)):
        used[stage] = {"reads": {}}
        # The stage has not run yet, or what it wrote is damaged.
        with suppress(UserError):
            if provenance := read_provenance(folder):
                used[stage] = {"reads": task.session.present(task.config, provenance.all_reads)}
    return used


def _checked_training(task: Task, outputs: Outputs, inputs: Inputs) -> dict[str, Any] | None:
    """The reads and the digest of an earlier training that would be reused, if there is one."""
    if _follows_from_its_key(task):
        return {"reads": {}}
    config = task.config
    records = [_record_of(outputs, config, inputs)]
    for file in sorted(outputs.records.glob(f"{_record_name(config, inputs)}-*.json")):
        with suppress(OSError, ValueError):
            records.append(json.loads(file.read_bytes()))
    for record in filter(None, records):
        witness = [Episode(**episode) for episode in record["witness"]]
        if not changes(task, record["reads"], witness):
            return {"reads": record["reads"], "runs": record["runs"]}
    return None


def _follows_from_its_key(task: Task) -> bool:
    """Whether the params and the fingerprint fix a run's result, on any machine."""
    return not (task.session.code(task.config).is_any or why_not_portable(task))


def _record_of(outputs: Outputs, config: Config, inputs: Inputs) -> dict[str, Any] | None:
    """The reads, witness and digest of the train folder's training, if it is of these params."""
    with suppress(UserError):
        summary = read_training(outputs)
        identity = summary.identity
        if summary.params == training_params(config) and identity.get("fingerprint") == inputs:
            runs = digest([summary.policies, identity["witness"]])
            return {"reads": identity["reads"], "witness": identity["witness"], "runs": runs}
    return None


def _record_name(config: Config, inputs: Inputs) -> str:
    return f"training-{digest([training_params(config), inputs])}"


def note_training(task: Task, outputs: Outputs, inputs: Inputs, fresh: bool) -> None:
    """Add what `train` has just used to its file, and keep how to check that for later.

    Args:
        inputs: The `fingerprint` of all the seeds.
        fresh: Whether to forget the earlier trainings with these params and inputs.
    """
    config = task.config
    record = _record_of(outputs, config, inputs)
    if record is None or _follows_from_its_key(task):
        reads = record["reads"] if record else None
        note_what_was_used(outputs, TRAIN, fingerprint=inputs, reads=reads)
        return
    name = _record_name(config, inputs)
    if fresh:
        for file in outputs.records.glob(f"{name}-*.json"):
            file.unlink()
    if outputs.stage_input(TRAIN).exists():
        write_json(outputs.records / f"{name}-{digest(record['reads'])}.json", record)
    note_what_was_used(
        outputs, TRAIN, fingerprint=inputs, reads=record["reads"], runs=record["runs"]
    )


def note_what_was_used(outputs: Outputs, stage: str, **inputs: Any) -> None:
    """Add entries to a stage's file, if qsweep wrote that and the results have no tag.

    Args:
        inputs: The entries to add or replace, such as `reads`.
    """
    file = outputs.stage_input(stage)
    if file in outputs.own_files(outputs.stage_inputs) and not outputs.tag:
        content = json.loads(file.read_bytes())
        updated = content | inputs
        if updated != content:
            write_json(file, updated)
