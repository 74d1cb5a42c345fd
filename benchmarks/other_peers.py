"""The CartPole work in TorchRL and in sbx, a compiled JAX DQN, beside qsweep.

Neither is a dependency. In an environment that has qsweep:

    pip install sbx-rl torchrl && python -m benchmarks.other_peers
"""

import os
import time

from benchmarks import stable_baselines, workloads
from benchmarks.harness import Result, isolated, machine, print_header, print_row
from benchmarks.workloads import CARTPOLE

UPDATES_A_ROUND = round(CARTPOLE.envs * CARTPOLE.updates_per_step)


def sbx() -> Result:
    """Compiling is left out, as imports are for the others."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    from sbx import DQN

    model = stable_baselines.make_model(CARTPOLE, 0, DQN).learn(500)
    started = time.process_time()
    model.learn(CARTPOLE.steps, reset_num_timesteps=False)
    return {"rate": CARTPOLE.steps / (time.process_time() - started)}


def torchrl() -> Result:
    import torch
    from tensordict.nn import TensorDictSequential
    from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
    from torchrl.envs import GymEnv, SerialEnv
    from torchrl.modules import MLP, EGreedyModule, QValueActor
    from torchrl.objectives import DQNLoss, HardUpdate

    work = CARTPOLE
    games = SerialEnv(work.envs, lambda: GymEnv(work.env_id))
    network = MLP(4, 2, num_cells=work.hidden, activation_class=torch.nn.ReLU)
    actor = QValueActor(network, in_keys=["observation"], spec=games.action_spec_unbatched)
    policy = TensorDictSequential(actor, EGreedyModule(games.action_spec, eps_init=0.1))
    replay = TensorDictReplayBuffer(
        storage=LazyTensorStorage(work.replay_steps), batch_size=work.batch_size
    )
    loss = DQNLoss(actor, loss_function="smooth_l1", delay_value=True)
    target = HardUpdate(loss, value_network_update_interval=work.target_every_updates)
    optimizer = torch.optim.Adam(loss.parameters(), work.learning_rate)
    state, started = games.reset(), time.process_time()
    for _ in range(work.steps // work.envs):
        with torch.no_grad():
            step, state = games.step_and_maybe_reset(policy(state))
        replay.extend(step)
        for _ in range(UPDATES_A_ROUND):
            optimizer.zero_grad()
            loss(replay.sample())["loss"].backward()
            torch.nn.utils.clip_grad_norm_(loss.parameters(), 10)
            optimizer.step()
            target.step()
    return {"rate": work.steps / (time.process_time() - started)}


def main() -> None:
    print(machine())
    print_header("CartPole", "Steps a CPU second", "Peak MB")
    for name, *work in (
        ("TorchRL, one seed", torchrl),
        ("sbx, one seed", sbx),
        ("qsweep, one seed", workloads.train, CARTPOLE, 1),
        ("qsweep, 16 seeds", workloads.train, CARTPOLE, 16),
    ):
        result = isolated(*work)
        print_row(name, f"{result['rate']:,.0f}", f"{result['peak_mb']:.0f}")


if __name__ == "__main__":
    main()
