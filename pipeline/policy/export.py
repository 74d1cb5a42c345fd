"""`qsweep export`: a policy as ONNX, from the environment's own observation to its action."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from qsweep.envs.action_masks import JOINT, part_entries
from qsweep.envs.fixed_size import SPACE, TEXT_FLAGS, TRIGRAM_FACTORS
from qsweep.envs.spaces import Space, leaves
from qsweep.errors import QsweepError, UserError
from qsweep.files import digest, replacing
from qsweep.models.dqn import DQN
from qsweep.models.q_function import QFunction
from qsweep.pipeline.outputs.paths import EXPORT_MARK
from qsweep.pipeline.policy.policy_file import StoredPolicy, read_policy
from qsweep.pipeline.policy.signature import ANY_LENGTH, MEMORY, NEXT_MEMORY, Array

PACKAGES = ("onnx", "onnxruntime", "onnxscript")
INNER_PREFIX = "qsweep/"


class _Graph(nn.Module):
    """What `Policy.predict` does, in operations that ONNX has."""

    def __init__(self, stored: StoredPolicy) -> None:
        super().__init__()
        in_fp32 = stored.architecture.config.model_copy(update={"precision": "fp32"})
        network = stored.load_into(DQN(replace(stored.architecture, config=in_fp32)))
        self.q_function = QFunction(network)
        self._signature = stored.signature
        self._encoder = stored.encoder
        self._actions = stored.actions

    def forward(self, *arrays: Tensor) -> tuple[Tensor, ...]:
        signature = self._signature
        inputs = {spec.name: array for spec, array in zip(signature.inputs, arrays, strict=True)}
        parts = [inputs[spec.name] for spec in signature.observations]
        encoded = self._image(*parts) if self._encoder.pixels else self._flat(parts)
        if signature.memory:
            q_values, memory = self.q_function.step(encoded, inputs[MEMORY])
        else:
            q_values = self.q_function(encoded)
        branches = q_values.split(self._actions.branches, 1)
        if signature.mask:
            flags = self._flags(inputs[signature.mask.name]).split(self._actions.branches, 1)
            branches = list(map(_masked, branches, flags))
        best = torch.stack([branch.argmax(1) for branch in branches], 1)
        if not signature.memory:
            return q_values, *self._action(best)
        sizes = torch.tensor(self._actions.branches)
        outputs = best + sizes.cumsum(0) - sizes
        return q_values, *self._action(best), self.q_function.remember(encoded, memory, outputs)

    def _image(self, values: Tensor) -> Tensor:
        """Encode a batch of images: levels from 0 to 255, with the channels first."""
        if bounds := self._encoder.description.get("range"):
            low, per_unit = torch.tensor([bounds[0], 255 / np.ptp(bounds)], dtype=torch.float64)
            values = ((values.double() - low) * per_unit).round().float().clamp(0, 255)
        values = values.movedim(-1, -3) if self._encoder.channels_last else values
        return values.reshape(-1, *self._encoder.shape)

    def _flat(self, parts: list[Tensor]) -> Tensor:
        """Encode the leaves of a batch of observations as flat rows, scaled if training's were."""
        dtype = torch.float64 if self._encoder.dtype == "float64" else torch.float32
        spaces = (space for _, space in leaves(self._signature.space))
        values = torch.cat([part.to(dtype) for part in map(_flattened, parts, spaces)], 1)
        if scaling := self._encoder.description["scaling"]:
            centres, spreads = torch.tensor(scaling)
            values = (values - centres) / spreads
        return values

    def _flags(self, mask: Tensor) -> Tensor:
        """A flag for each output that the mask allows.

        This follows `allowed_rows`, but a branch that allows nothing is left to `_masked`.
        """
        actions = self._actions
        layout = self._signature.mask_layout or JOINT
        entries = mask.reshape(mask.shape[0], -1).float()
        if layout == JOINT:
            return entries != 0
        index, forbidding = map(torch.tensor, part_entries(actions, layout))
        flags = entries.index_select(1, index) != forbidding.float()
        if actions.is_factored:
            return flags
        parts = flags.split(actions.parts, 1)
        flags, *others = (part | ~part.any(1, keepdim=True) for part in parts)
        for other in others:
            flags = (flags[:, :, None] & other[:, None]).flatten(1)
        return flags

    def _action(self, best: Tensor) -> list[Tensor]:
        """An array for each leaf of the action, from the best place in each branch."""
        actions = self._actions
        if not actions.is_factored:
            strides = actions.outputs // np.cumprod(actions.parts)
            best = best // torch.tensor(strides) % torch.tensor(actions.parts)
        values = torch.tensor(actions.values)[best + torch.tensor(actions.starts)]
        return [
            values[:, span].to(getattr(torch, leaf.dtype)).reshape(-1, *leaf.shape)
            for leaf, span in zip(actions.leaves, actions.spans, strict=True)
        ]


def _masked(q_values: Tensor, allowed: Tensor) -> Tensor:
    """The Q-values, with minus infinity for those that are not allowed.

    A mask that allows nothing forbids nothing, as in training.
    """
    return q_values.masked_fill(~allowed & allowed.any(1, keepdim=True), -torch.inf)


def _flattened(values: Tensor, space: Space) -> Tensor:
    """Flatten a batch of values as an `Encoder` does one."""
    if space["kind"] == "Text":
        return _text_flags(values)
    if space["kind"] == "Sequence":
        return _padded(values, *space["shape"])
    values = values.reshape(values.shape[0], -1)
    if "n" not in space:
        return values
    sizes = np.ravel(space["n"])
    starts = np.ravel(space["start"])
    choices = [np.arange(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    columns = torch.tensor(np.arange(len(sizes)).repeat(sizes))
    return values.index_select(1, columns) == torch.tensor(np.concatenate(choices))


def _text_flags(text: Tensor) -> Tensor:
    """What `text_flags` gives, for [row, byte] texts."""
    codes = torch.where(text.long() == 0, SPACE, text.long())
    before = functional.pad(codes, (1, 0), value=SPACE)[:, :-1]
    after = functional.pad(codes, (0, 1), value=SPACE)[:, 1:]
    first, middle, last = TRIGRAM_FACTORS
    flags = (first * before + middle * codes + last * after) % TEXT_FLAGS
    is_set = (flags[:, :, None] == torch.arange(TEXT_FLAGS)) & (codes != SPACE)[:, :, None]
    return is_set.float().sum(1) > 0


def _padded(items: Tensor, rows: int, columns: int) -> Tensor:
    """What `PaddedRows.padded` gives, flattened, for [row, item, ...] sequences."""
    values = items.flatten(2) if items.ndim > 2 else items.unsqueeze(2)
    marked = functional.pad(values.double(), (0, 1), value=1)
    table = functional.pad(marked, (0, 0, 0, rows)).index_select(1, torch.arange(rows))
    return table.reshape(-1, rows * columns)


def export_onnx(policy: Path, destination: Path, team: str | None, torso: str | None) -> str:
    """Write a policy file as an ONNX graph, and return a line for each input and output.

    Args:
        team: Which team's network, in a file that holds several. By default, the first.
        torso: `module:Class` of the user's own torso, if the policy has one.
    """
    if destination.suffix != ".onnx":
        raise UserError(f"The name of the file to write must end in .onnx, unlike {destination}.")
    if destination.is_file() and EXPORT_MARK.encode() not in destination.read_bytes():
        raise UserError(
            f"{destination} is no export of qsweep's, so it is left alone. Move it away, or name "
            "another file."
        )
    stored = read_policy(policy, team, torso)
    graph = _Graph(stored).eval()
    signature = stored.signature
    if not all(map(find_spec, PACKAGES)):
        raise UserError(f"Exporting needs qsweep's `onnx` extra: pip install {' '.join(PACKAGES)}")
    inputs = signature.inputs
    outputs = [signature.q_values, *signature.actions]
    if signature.memory:
        outputs.append(signature.memory._replace(name=NEXT_MEMORY, meaning="for the next step"))
    model = _converted(graph, inputs, outputs)
    model.doc_string = EXPORT_MARK + digest(policy.read_bytes())
    model.metadata_props.add(key="env_id", value=stored.env_id)
    content = model.SerializeToString()
    _try_out(content, graph, inputs)
    with replacing(destination) as partial:
        partial.write_bytes(content)
    lines = [f"  Input {array}" for array in inputs]
    lines += [f"  Output {array}" for array in outputs]
    return "\n".join(lines)


def _converted(graph: _Graph, inputs: list[Array], outputs: list[Array]) -> Any:
    """The ONNX model, whose inputs and outputs have these names."""
    import onnx

    batch = torch.export.Dim("batch")
    examples = tuple(torch.from_numpy(np.zeros(_shape(spec, 2), spec.dtype)) for spec in inputs)
    free_axes: list[dict[int, Any]] = [{0: batch} for _ in inputs]
    for index, spec in enumerate(inputs):
        if ANY_LENGTH in spec.shape:
            free_axes[index][1] = torch.export.Dim(f"length_{index}")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", ".*The axis name: batch will not be used")
        try:
            program = torch.onnx.export(
                graph,
                examples,
                dynamic_shapes=(tuple(free_axes),),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise QsweepError(f"PyTorch cannot export this network: {error.__cause__}") from error
    assert program is not None
    # PyTorch's own names, such as `linear`, may be the keys of an observation too.
    model = onnx.compose.add_prefix(program.model_proto, INNER_PREFIX)
    inner = model.graph
    for value, array in zip(inner.input, inputs, strict=True):
        inner.node.insert(0, onnx.helper.make_node("Identity", [array.name], [value.name]))
        value.name = array.name
        value.doc_string = array.meaning
    for value, array in zip(inner.output, outputs, strict=True):
        inner.node.append(onnx.helper.make_node("Identity", [value.name], [array.name]))
        value.name = array.name
        value.doc_string = array.meaning
    _clear_notes(model)
    return model


def _shape(array: Array, size: int) -> tuple[int, ...]:
    """The shape of a batch of this input, in which each free axis has this size."""
    return tuple(size if length == ANY_LENGTH else length for length in (ANY_LENGTH, *array.shape))


def _clear_notes(message: Any) -> None:
    """Delete PyTorch's notes, which hold stack traces with the paths of this machine."""
    for field, value in message.ListFields():
        if field.name == "metadata_props":
            message.ClearField(field.name)
        elif field.message_type:
            children = value if isinstance(value, Sequence) else [value]
            for child in children:
                _clear_notes(child)


def _try_out(content: bytes, graph: _Graph, inputs: list[Array]) -> None:
    """Refuse a model that ONNX Runtime cannot load, or whose Q-values are not PyTorch's."""
    import onnxruntime

    random = np.random.default_rng(0)
    arrays = {
        spec.name: random.integers(2, size=_shape(spec, 3)).astype(spec.dtype) for spec in inputs
    }
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        q_values = session.run(None, arrays)[0]
    except Exception as error:  # ONNX Runtime's errors have no common base.
        raise QsweepError(
            f"ONNX Runtime cannot run the export, so it is not written: {error}"
        ) from error
    with torch.no_grad():
        expected = graph(*map(torch.from_numpy, arrays.values()))[0].numpy()
    if not np.allclose(q_values, expected, atol=1e-3 * np.abs(expected).max(), equal_nan=True):
        raise QsweepError("The export gives other Q-values than the policy, so it is not written.")
