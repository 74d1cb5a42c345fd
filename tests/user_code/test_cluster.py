"""A user's code and data on workers that share nothing with the command."""

import logging
from pathlib import Path

import pytest

from qsweep.pipeline.cache.run_cache import identify
from qsweep.pipeline.runs.worker_protocol import JobRequest, Reply
from qsweep.pipeline.runs.worker_replies import replies_in_new_session
from qsweep.pipeline.task.task import make_task
from qsweep.pipeline.training.job import Job
from qsweep.pipeline.user_code.session import Session
from tests.helpers import write_params
from tests.runs.on_ray import on_ray
from tests.user_code.helpers import config_of, game, is_reused, paid, write_game
from tests.user_code.readers import READERS, write_parquet


@pytest.mark.slow
def test_a_run_on_ray_that_reads_unseen_is_reused_until_its_data_changes(caplog):
    sent = {"env.files": ["price.parquet"]}
    write_game("PRICE", READERS["pandas"][0])
    write_parquet(1)
    Path("not sent.txt").touch()
    write_params(config_of(sent))
    on_ray("train")
    assert is_reused(caplog, sent) and paid(sent) == 1
    write_parquet(2)
    assert paid(sent) == 2


def test_a_worker_trains_on_a_cells_code_from_its_job_alone(notebook, monkeypatch):
    monkeypatch.setattr(logging.getLogger("qsweep"), "propagate", True)  # A worker turns it off.
    notebook.cell(game("PRICE", "PRICE = 7"))
    with Session.open() as session:
        job = identify(Job(make_task(config_of({"env.id": "__main__:Game"}), session), seed=0))
        request = JobRequest.of(job).model_dump_json()
    del notebook.Game, notebook.PRICE
    *_, result = map(Reply.validate_json, replies_in_new_session(request))
    assert result.curve[-1]["return"] == 7
