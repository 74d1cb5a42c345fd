"""`qsweep run`: the four stages in one process, which probes the environment only once."""

from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.outputs.paths import Folder, Outputs
from qsweep.pipeline.runs.choose_executor import Execution
from qsweep.pipeline.runs.experiment import Experiment
from qsweep.pipeline.stages.environment_setup import setup_stage
from qsweep.pipeline.stages.evaluate import evaluate_stage
from qsweep.pipeline.stages.render import render_stage
from qsweep.pipeline.stages.train import check_training, train_stage
from qsweep.pipeline.user_code.session import Session


def run_all_stages(config: Config, out: Folder, execution: Execution) -> None:
    """Set up the environment, train, evaluate and render, into the output folder `out`."""
    outputs = Outputs(out)
    with Session.open() as session:
        experiment = Experiment("train", config, outputs, session, execution)
        # These errors must come before any stage has written.
        task = check_training(experiment)
        score_files = [outputs.metrics, outputs.seed_scores, outputs.episode_scores, outputs.report]
        outputs.refuse_to_overwrite(outputs.evaluate, score_files)
        outputs.refuse_to_overwrite(outputs.rollouts, [outputs.video_index])
        with outputs.claim(outputs.environment):
            setup_stage(task, outputs)
            train_stage(experiment)
            evaluate_stage(config, outputs, session)
            render_stage(config, outputs, session)
