"""d3rlpy's DiscreteCQL on a log. It pins an older Gymnasium, so it runs in a venv of its own.

    python offline_peer.py SETTING SEED UPDATES

It reads log.csv and observations.npy, and writes its action for each of those into actions.npy.
"""

import sys

import d3rlpy
import numpy as np
import pandas
import torch
from d3rlpy.preprocessing import StandardObservationScaler, StandardRewardScaler

SETTINGS = {
    "defaults": {},
    "as ours": {
        "alpha": 0.003,
        "batch_size": 128,
        "gamma": 0.993,
        "learning_rate": 0.001,
        "target_update_interval": 50,
        "encoder_factory": d3rlpy.models.VectorEncoderFactory([64, 64], use_layer_norm=True),
    },
}


def main(setting: str, seed: int, updates: int) -> None:
    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    log = pandas.read_csv("log.csv")
    # These tasks never terminate, and d3rlpy learns nothing from a truncated episode's last row.
    is_last = log["action"].isna().to_numpy()
    dataset = d3rlpy.dataset.MDPDataset(
        observations=log.filter(like="observation_").to_numpy(np.float32),
        actions=log["action"].fillna(0).to_numpy(np.int64),
        rewards=log["reward"].fillna(0).to_numpy(np.float32),
        terminals=np.zeros(len(log)),
        timeouts=is_last,
    )
    agent = d3rlpy.algos.DiscreteCQLConfig(
        observation_scaler=StandardObservationScaler(),
        reward_scaler=StandardRewardScaler(),
        **SETTINGS[setting],
    ).create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    agent.fit(dataset, n_steps=updates, n_steps_per_epoch=updates, **quiet)
    np.save("actions.npy", agent.predict(np.load("observations.npy")))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
