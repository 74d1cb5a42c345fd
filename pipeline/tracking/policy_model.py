"""The code that MLflow copies into each logged model, and runs to load it.

It is stored with the model and meets later releases, so it uses only qsweep's public names.
"""

import json
from typing import Any

from mlflow.models import set_model
from mlflow.pyfunc import PythonModel
from safetensors import safe_open

import qsweep


class PolicyModel(PythonModel):
    """A qsweep policy behind MLflow's `pyfunc` interface."""

    def load_context(self, context: Any) -> None:
        path = context.artifacts["policy"]
        with safe_open(path, framework="numpy") as file:
            description = json.loads(file.metadata()["qsweep"])
        # Whoever loads an MLflow model runs its code, which includes the torso's.
        self._policy = qsweep.load_policy(path, torso=description["model"]["torso"])

    # MLflow would take an annotation of `model_input` for a schema, in place of the signature.
    def predict(self, context: Any, model_input, params: Any = None) -> Any:  # type: ignore[no-untyped-def]
        return self._policy.predict(model_input)


set_model(PolicyModel())
