"""Logs a policy file as an MLflow model: code and weights, without pickle and without torch."""

import hashlib
import json
import os
import shutil
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
import numpy as np
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec
from safetensors import SafetensorError, safe_open

from qsweep.pipeline.formats.outputs import upgrade_policy
from qsweep.pipeline.policy.signature import Array, Signature
from qsweep.pipeline.tracking.backend_store import CODE_FOLDER

_POLICY_FILE = "policy.safetensors"
_DIGEST_TAG = "qsweep.policy_sha256"


class UnreadablePolicy(Exception):
    """The file that was to be logged as a model is not a qsweep policy."""


def create_model(
    client: MlflowClient, experiment_id: str, run_id: str, policy: Path, may_exist: bool
) -> str:
    """Enter the run's policy once as a model, with the run's params, and return the model's id.

    It has its file's name. It can be given scores at once, and is pending until `upload_model`.

    Args:
        may_exist: Whether the run may have this model already, so that the store is searched first.
    """
    _read_header(policy)
    with policy.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    same_policy = f"source_run_id = '{run_id}' AND tags.`{_DIGEST_TAG}` = '{digest}'"
    earlier = client.search_logged_models([experiment_id], same_policy) if may_exist else []
    if earlier:
        model = earlier[0]
    else:
        tags = {_DIGEST_TAG: digest}
        params = client.get_run(run_id).data.params
        model = client.create_logged_model(experiment_id, policy.stem, run_id, tags, params)
    linked = client.get_run(run_id).outputs.model_outputs if earlier else []
    if all(output.model_id != model.model_id for output in linked):
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
    return model.model_id


def upload_model(client: MlflowClient, run_id: str, model_id: str, policy: Path) -> None:
    """Send the model's files, unless it already has them."""
    if client.get_logged_model(model_id).status == "READY":
        return
    signature, has_own_torso = _read_header(policy)
    # MLflow would copy in a uv project's pyproject.toml and uv.lock, with any token in them.
    os.environ["MLFLOW_UV_AUTO_DETECT"] = "false"
    with TemporaryDirectory(dir=policy.parent) as folder:
        saved = Path(folder, "model")
        code = []
        if has_own_torso and client.list_artifacts(run_id, CODE_FOLDER):
            code = sorted(Path(client.download_artifacts(run_id, CODE_FOLDER, folder)).iterdir())
        mlflow.pyfunc.save_model(
            saved,
            python_model=str(Path(__file__).with_name("policy_model.py")),
            artifacts={"policy": str(shutil.copyfile(policy, Path(folder, _POLICY_FILE)))},
            code_paths=list(map(str, code)) or None,
            pip_requirements=[_pinned(package) for package in ("mlflow", "qsweep", "torch")],
            signature=signature,
            mlflow_model=Model(run_id=run_id, model_id=model_id),
        )
        client.log_model_artifacts(model_id, str(saved))
    client.finalize_logged_model(model_id, "READY")


def _read_header(policy: Path) -> tuple[ModelSignature, bool]:
    """The model's signature, and whether it has a user's torso."""
    try:
        with safe_open(policy, framework="numpy") as file:
            description = upgrade_policy(json.loads(file.metadata()["qsweep"]))
        signature = Signature.of(description, next(iter(description["teams"])))
    except (SafetensorError, KeyError, TypeError, ValueError, StopIteration) as error:
        raise UnreadablePolicy(f"it is not a qsweep policy file ({error}).") from error
    # Without a name, a lone input may also be a table with a column for each value.
    has_named_inputs = len(signature.inputs) > 1 or signature.space["kind"] == "Dict"
    inputs = _schema(signature.inputs, is_named=has_named_inputs)
    output_arrays = [*signature.actions, signature.q_values]
    if signature.memory:
        output_arrays.append(signature.memory)
    outputs = _schema(output_arrays, is_named=True)
    has_own_torso = ":" in description["model"]["torso"]
    return ModelSignature(inputs, outputs), has_own_torso


def _schema(arrays: list[Array], is_named: bool) -> Schema:
    return Schema(
        [
            TensorSpec(np.dtype(array.dtype), (-1, *array.shape), array.name if is_named else None)
            for array in arrays
        ]
    )


@cache
def _pinned(package: str) -> str:
    try:
        # A local suffix, as in torch's "+cpu", names a build that PyPI does not have.
        return f"{package}=={version(package).partition('+')[0]}"
    except PackageNotFoundError:
        return package
