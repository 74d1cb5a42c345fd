"""The code that MLflow copies into each logged model, and runs to load it."""

from typing import Any

import numpy as np
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from qsweep.pipeline.training.policy import load_policy


class PolicyModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self._policy = load_policy(context.artifacts["policy"])

    def predict(self, context: Any, model_input: np.ndarray, params: Any = None) -> Any:
        """The greedy action and the Q-values for each of a batch of encoded observations."""
        q_values = np.asarray(self._policy.batch_q_values(model_input), dtype=np.float32)
        return {"actions": q_values.argmax(axis=1), "q_values": q_values}


set_model(PolicyModel())
