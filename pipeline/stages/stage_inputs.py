"""The file that DVC watches for each stage, which lists all that the stage's results depend on.

What a stage reads is known only once it has run. So the stage adds that to its file as it ends,
before DVC takes the file's hash. `environment-setup` later writes the same names with their present
digests, and the file then differs exactly if one of them has changed.
"""

import json
from contextlib import suppress
from typing import Any

from qsweep.errors import UserError
from qsweep.pipeline.artifacts import Outputs, read_training
from qsweep.pipeline.config.keys import params_of, training_params
from qsweep.pipeline.config.schema import EVALUATE, RENDER, TRAIN, Config
from qsweep.pipeline.files import write_json
from qsweep.pipeline.ownership import stage_input_files
from qsweep.pipeline.provenance import read_provenance
from qsweep.pipeline.runs.identity import EPISODES, changes, fingerprint, installed_version
from qsweep.pipeline.source_code import stage_code
from qsweep.pipeline.training.events import Episode
from qsweep.pipeline.user_code.reads import Inputs
from qsweep.pipeline.user_code.session import session

STAGE_LIBRARIES = {
    TRAIN: (),
    EVALUATE: ("matplotlib", "pillow", "imageio-ffmpeg"),
    RENDER: ("pillow", "imageio-ffmpeg"),
}


def write_stage_inputs(config: Config, outputs: Outputs) -> None:
    outputs.refuse_to_overwrite(
        map(outputs.stage_input, STAGE_LIBRARIES), stage_input_files(outputs)
    )
    inputs = fingerprint(config, config.train.seeds)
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
        content |= {"has_video": config.render.episodes > 0} if stage == EVALUATE else {}
        reads: Inputs = {}
        with suppress(UserError):  # The stage has not run yet, or what it wrote is damaged.
            reads = _present_reads(config, outputs, stage)
        write_json(outputs.stage_input(stage), content | {"reads": reads})


def _present_reads(config: Config, outputs: Outputs, stage: str) -> Inputs:
    witness: list[Episode] = []
    if stage == TRAIN:
        record = read_training(outputs)
        names = record.identity.get("reads", {})
        if record.params == training_params(config):
            witness = [Episode(**episode) for episode in record.identity.get("witness", ())]
    else:
        made = read_provenance(outputs.evaluate if stage == EVALUATE else outputs.rollouts)
        names = made.all_reads if made else {}
    with session() as command:
        reads = {name: command.current(name) for name in names}
    return reads | dict.fromkeys({EPISODES} & {*changes(config, names, witness)}, "changed")


def note_what_was_used(outputs: Outputs, stage: str, **inputs: Any) -> None:
    file = outputs.stage_input(stage)
    if file in stage_input_files(outputs) and not outputs.tag:
        content = json.loads(file.read_bytes())
        if content | inputs != content:
            write_json(file, content | inputs)
