"""What qsweep decides and sets for CUDA, as far as that shows without a GPU."""

import pytest
import torch
from torch import nn

import qsweep
from qsweep.models.operations import TORCH
from qsweep.models.torsos import make_torso
from qsweep.pipeline.runs import choose_executor
from qsweep.pipeline.runs.choose_executor import Execution, Workload
from qsweep.pipeline.runs.local_workers import LocalWorkers
from qsweep.pipeline.runs.runner import Runner
from qsweep.pipeline.task.task import make_task
from tests.helpers import read_json, tiny
from tests.training.ideas import idea
from tests.training.toys import toy


@pytest.mark.parametrize("tf32", [False, True])
def test_cudas_settings_are_fixed_recorded_and_put_back(tf32, monkeypatch):
    def settings():
        cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
        precisions = [part.fp32_precision for part in (cuda.matmul, cudnn.conv, cudnn.rnn)]
        fuses_attention = cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled()
        precisions += ["tf32" if part.allow_tf32 else "ieee" for part in (cuda.matmul, cudnn)]
        return torch.are_deterministic_algorithms_enabled(), fuses_attention, *precisions

    # The run itself stays on the CPU, where these settings can be read all the same.
    monkeypatch.setattr(
        "qsweep.pipeline.resume.checkpointed_run.training_device", lambda task: "cuda"
    )
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before, seen = settings(), set()
    qsweep.train(tiny(changes={"train.tf32": tf32}), callbacks=[lambda _: seen.add(settings())])
    assert seen == {(True, False, *["tf32" if tf32 else "ieee"] * 5)} and settings() == before
    recorded = read_json("outputs/train/summary.json")["cuda"]
    assert recorded == {"deterministic_algorithms": True, "tf32": tf32}


@pytest.mark.usefixtures("unisolated")
def test_a_users_objective_finds_the_gpus_generator_seeded(monkeypatch):
    config = tiny(changes={"agent.objective": idea("plain_dqn"), "train.seeds": [0]})
    generator, seeds = torch.Generator(), []
    monkeypatch.setattr(torch.cuda, "default_generators", (generator,))
    for out in ("first", "again"):
        generator.seed()
        qsweep.train(config, out, workers=1)
        seeds.append(generator.initial_seed())
    assert seeds[0] == seeds[1]


def test_a_torsos_lstm_stays_in_training_mode_without_its_dropout():
    network = make_task(tiny(changes={"model.torso": idea("Reader")})).architectures["agent"]
    torso, observations = make_torso(network.config, network.task, TORCH), torch.rand(5, 4)
    assert [type(layer) for layer in torso.modules() if layer.training] == [nn.LSTM]
    assert torch.equal(torso(observations), torso(observations))


def test_a_torsos_lstm_keeps_its_weights_where_they_are_trained(monkeypatch):
    def move_as_on_cuda(layer):
        for parameter in layer.parameters():
            parameter.data = parameter.data.clone()

    network = make_task(tiny(changes={"model.torso": idea("Reader")})).architectures["agent"]
    torso = make_torso(network.config, network.task, TORCH)
    (lstm,) = [layer for layer in torso.modules() if isinstance(layer, nn.LSTM)]
    monkeypatch.setattr(nn.RNNBase, "flatten_parameters", move_as_on_cuda)
    weights = lstm.weight_ih_l0.data
    lstm.flatten_parameters()
    assert lstm.weight_ih_l0.data_ptr() == weights.data_ptr()


@pytest.mark.parametrize(("device", "in_bf16"), [("auto", False), ("cuda", False), ("cpu", True)])
def test_an_automatic_precision_asks_the_cpu_only_if_that_trains(device, in_bf16, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("qsweep.models.architecture.cpu_has_bf16", lambda: True)
    images = {"env.id": toy("Lamp"), "model.torso": "small", "model.precision": "auto"}
    task = make_task(tiny(changes=images | {"train.device": device}))
    assert task.architectures["agent"].in_bf16 == in_bf16


@pytest.mark.parametrize(("workers", "at_once"), [(None, False), (2, True)])
def test_runs_share_a_gpu_only_if_workers_were_asked_for(workers, at_once, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(choose_executor, "cores", lambda: 2)
    # No process need start for this.
    monkeypatch.setattr(choose_executor, "LocalWorkers", lambda _, **kw: LocalWorkers(0, **kw))
    task = make_task(tiny(changes={"train.device": "cuda"}))
    with choose_executor.open_executor(Execution(workers), Workload(1, 2, False, list)) as pool:
        assert (Runner(pool, cache=None)._share_of_machine(task) < 0.5) == at_once
