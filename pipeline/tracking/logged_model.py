"""Logs a policy file as an MLflow model: code and weights, without pickle and without torch."""

import hashlib
import json
import platform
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

from qsweep.pipeline.signature import Array, Signature
from qsweep.pipeline.tracking.store import CODE_FOLDER

_POLICY_FILE = "policy.safetensors"
_DIGEST_TAG = "qsweep.policy_sha256"


class UnreadablePolicy(Exception):
    pass


def log_policy(
    client: MlflowClient, experiment_id: str, run_id: str, policy: Path, may_exist: bool
) -> None:
    """Log the run's policy once, under its file's name, finishing any earlier attempt."""
    signature, has_own_torso = _read_header(policy)
    with policy.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    same_policy = f"source_run_id = '{run_id}' AND tags.`{_DIGEST_TAG}` = '{digest}'"
    earlier = client.search_logged_models([experiment_id], same_policy) if may_exist else []
    if earlier and earlier[0].status == "READY":
        return
    if earlier:
        model = earlier[0]
    else:
        model = client.create_logged_model(
            experiment_id, policy.stem, run_id, {_DIGEST_TAG: digest}
        )
    with TemporaryDirectory(dir=policy.parent) as folder:
        description = Model(run_id=run_id, model_id=model.model_id, signature=signature)
        if has_code := has_own_torso and bool(client.list_artifacts(run_id, CODE_FOLDER)):
            client.download_artifacts(run_id, CODE_FOLDER, folder)
        _save(description, policy, Path(folder), has_code)
        client.log_model_artifacts(model.model_id, folder)
    linked = client.get_run(run_id).outputs.model_outputs if earlier else []
    if all(output.model_id != model.model_id for output in linked):
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
    client.finalize_logged_model(model.model_id, "READY")


def _save(model: Model, policy: Path, folder: Path, has_code: bool) -> None:
    """`pyfunc.save_model` would add half a second to every run, to scan the installed packages."""
    code = Path(__file__).with_name("policy_model.py")
    shutil.copyfile(code, folder / code.name)
    shutil.copyfile(policy, folder / _POLICY_FILE)
    requirements = [_pinned(package) for package in ("mlflow", "qsweep", "torch")]
    (folder / "requirements.txt").write_text("\n".join(requirements) + "\n")
    python = platform.python_version()
    environments = {
        "python_env.yaml": {
            "python": python,
            "build_dependencies": ["pip"],
            "dependencies": ["-r requirements.txt"],
        },
        "conda.yaml": {
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": requirements}],
        },
    }
    for name, environment in environments.items():
        (folder / name).write_text(json.dumps(environment, indent=2))
    mlflow.pyfunc.add_to_model(
        model,
        loader_module="mlflow.pyfunc.loaders.code_model",
        model_code_path=code.name,
        code=CODE_FOLDER if has_code else None,
        artifacts={"policy": {"path": _POLICY_FILE}},
        python_env="python_env.yaml",
        conda_env="conda.yaml",
    )
    model.save(folder / "MLmodel")


def _read_header(policy: Path) -> tuple[ModelSignature, bool]:
    """The model's signature, and whether it has a user's torso."""
    try:
        with safe_open(policy, framework="numpy") as file:
            description = json.loads(file.metadata()["qsweep"])
        own = Signature.of(description, next(iter(description["teams"])))
    except (SafetensorError, KeyError, TypeError, ValueError, StopIteration) as error:
        raise UnreadablePolicy(f"it is not a qsweep policy file ({error}).") from error
    # Without a name, a lone input may also be a table with a column for each value.
    inputs = _schema(own.inputs, is_named=len(own.inputs) > 1 or own.space["kind"] == "Dict")
    outputs = _schema([own.actions, own.q_values, *filter(None, [own.memory])], is_named=True)
    return ModelSignature(inputs, outputs), ":" in description["model"]["torso"]


def _schema(arrays: list[Array], is_named: bool) -> Schema:
    return Schema(
        [
            TensorSpec(np.dtype(one.dtype), (-1, *one.shape), one.name if is_named else None)
            for one in arrays
        ]
    )


@cache
def _pinned(package: str) -> str:
    try:
        # A local suffix, as in torch's "+cpu", names a build that PyPI does not have.
        return f"{package}=={version(package).partition('+')[0]}"
    except PackageNotFoundError:
        return package
