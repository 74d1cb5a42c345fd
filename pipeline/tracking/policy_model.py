"""The code that MLflow copies into each logged model, and runs to load it.

It is stored with the model and meets later releases, so it uses only qsweep's public names.
"""

import json
from typing import Any

import numpy as np
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel
from safetensors import safe_open

import qsweep


class PolicyModel(PythonModel):
    def load_context(self, context: Any) -> None:
        path = context.artifacts["policy"]
        with safe_open(path, framework="numpy") as file:
            description = json.loads(file.metadata()["qsweep"])
        team = next(iter(description["teams"].values()))
        self._first_action, self._sizes = team["first_action"], team.get("action_sizes", 0)
        # Whoever loads an MLflow model runs its code, which includes the torso's.
        self._policy = qsweep.load_policy(path, torso=description["model"]["torso"])

    def predict(self, context: Any, model_input: np.ndarray, params: Any = None) -> Any:
        """The greedy action and the Q-values for each of a batch of encoded observations.

        A recurrent policy takes a dict of `observations` and `memory`, and also gives the next
        `memory`. The annotation leaves that out, as MLflow would take any other for a schema.
        """
        remembered = {}
        if self._policy.memory_width:
            q_values, remembered["memory"] = self._policy.batch_step(
                model_input["observations"], model_input["memory"]
            )
        else:
            q_values = self._policy.batch_q_values(model_input)
        actions = q_values.argmax(axis=1)
        if isinstance(self._sizes, list):
            parts = np.stack(np.unravel_index(actions, np.ravel(self._sizes).tolist()), axis=1)
            actions = parts.reshape(-1, *np.shape(self._sizes))
        return {"actions": actions + self._first_action, "q_values": q_values, **remembered}


set_model(PolicyModel())
