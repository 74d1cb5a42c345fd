"""Torsos: the modules that turn observations into features for the dense layers."""

import inspect
import math
import pkgutil
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.errors import UserError, in_users_code
from qsweep.from_env import resolved
from qsweep.models.batches import Part, TaskSpec, TorsoSizes
from qsweep.models.config import ModelConfig
from qsweep.models.layers import Conv2d
from qsweep.models.operations import TORCH, Operations, centred


def split(rows: Tensor, parts: Sequence[Part]) -> dict[str, Tensor]:
    """Split flat rows into the entries of a Dict observation, by key.

    Images are [row, channel, height, width], from 0 to 255.
    """
    entries = {}
    sizes = [math.prod(part.shape) for part in parts]
    for part, values in zip(parts, rows.split(sizes, 1), strict=True):
        values = values.reshape(-1, *part.shape)
        if part.image_range:
            low, high = part.image_range
            values = ((values - low) * (255 / (high - low))).round().clamp(0, 255)
            values = values.movedim(-1, -3) if part.channels_last else values
            values = values.reshape(-1, *part.encoded_shape)
        entries[part.key] = values
    return entries


class ByKey(nn.Module):
    """Gives a user's torso a dict of tensors."""

    def __init__(self, inner: nn.Module, parts: Sequence[Part]) -> None:
        super().__init__()
        self.inner = inner
        self.parts = parts

    def forward(self, rows: Tensor) -> Tensor:
        return self.inner(split(rows, self.parts))


class MixedTorso(nn.Module):
    """A torso that convolves each image of a Dict, and joins the features to the other entries.

    Args:
        parts: The entries of the observation.
        for_channels: Builds the torso for an image with that many channels.
    """

    def __init__(self, parts: Sequence[Part], for_channels: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.parts = parts
        self.keys = [part.key for part in parts if part.image_range]
        channels = [part.encoded_shape[0] for part in parts if part.image_range]
        self.images = nn.ModuleList(map(for_channels, channels))

    def forward(self, rows: Tensor) -> Tensor:
        entries = split(rows, self.parts)
        for key, torso in zip(self.keys, self.images, strict=True):
            entries[key] = torso(entries[key].to(torch.uint8))
        features = [values.reshape(rows.shape[0], -1).float() for values in entries.values()]
        return torch.cat(features, 1)


CONVOLUTIONS = {
    "small": ((16, 8, 4), (32, 4, 2)),  # Mnih et al. 2013
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),  # Mnih et al. 2015
    "der": ((32, 5, 5), (64, 5, 5)),  # Data-efficient Rainbow, van Hasselt et al. 2019
    "minatar": ((16, 3, 1),),  # Young and Tian 2019
}
"""The filters, size and stride of each layer, for each kind of `ConvTorso`."""
IMPALA_FILTERS = (16, 32, 32)


class PixelTorso(nn.Module):
    """Takes uint8 images as stored, and gives features in height, width, channel order."""

    def __init__(self, config: ModelConfig, ops: Operations) -> None:
        super().__init__()
        self.mean = config.pixel_mean
        self.scale = config.pixel_scale
        self.ops = ops


class ConvTorso(PixelTorso):
    """A stack of convolutions, each followed by any LayerNorm and a ReLU."""

    def __init__(
        self, config: ModelConfig, ops: Operations, channels: int, layers: Sequence[Sequence[int]]
    ) -> None:
        super().__init__(config, ops)
        self.normalised = config.torso_norm
        inputs = [channels, *(filters for filters, _, _ in layers)]
        self.convolutions = nn.ModuleList(
            Conv2d(ops, count, *layer) for count, layer in zip(inputs, layers, strict=False)
        )

    def forward(self, images: Tensor) -> Tensor:
        first, *others = self.convolutions
        assert isinstance(first, Conv2d)
        # Scaling the weights is cheaper than scaling every pixel.
        weight = first.weight / self.scale
        values = self.ops.conv2d_pixels(images, self.mean, weight, first.bias, first.stride)
        for convolution in others:
            values = convolution(self._activate(values).permute(0, 3, 1, 2))
        return self._activate(values)

    def _activate(self, values: Tensor) -> Tensor:
        """Move the channels last, and apply any LayerNorm and the ReLU."""
        values = values.permute(0, 2, 3, 1)
        if self.normalised:
            values = self.ops.layer_norm(values.flatten(1)).view(values.shape)
        return values.relu()


class _Residual(nn.Sequential):
    def forward(self, values: Tensor) -> Tensor:
        return values + super().forward(values)


class ImpalaTorso(PixelTorso):
    """IMPALA's residual network (Espeholt et al. 2018)."""

    def __init__(self, config: ModelConfig, ops: Operations, channels: int) -> None:
        super().__init__(config, ops)
        self.layers = nn.Sequential()
        for filters in IMPALA_FILTERS:
            self.layers.append(Conv2d(ops, channels, filters, size=3, stride=1, padding=1))
            self.layers.append(nn.MaxPool2d(kernel_size=3, stride=2, padding=1))
            for _ in range(2):
                first = Conv2d(ops, filters, filters, size=3, stride=1, padding=1)
                second = Conv2d(ops, filters, filters, size=3, stride=1, padding=1)
                self.layers.append(_Residual(nn.ReLU(), first, nn.ReLU(), second))
            channels = filters

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(centred(images, self.mean) / self.scale).relu().permute(0, 2, 3, 1)


def make_torso(
    config: ModelConfig, task: TaskSpec, ops: Operations, seed: int = 0
) -> nn.Module | None:
    """Build the torso that `model.torso` stands for on this task, or return None if it has none.

    Args:
        config: The `model` params.
        task: The shapes of the task.
        ops: The operations that a built-in torso computes with.
        seed: The seed of a user's torso's first weights. The built-in ones are left uninitialised.
    """
    kind = task.torso_kind(config.torso)
    if kind in ("none", "rows"):
        return None
    if ":" in kind:
        return _users_torso(config, task, seed)

    def for_channels(channels: int) -> nn.Module:
        if kind == "impala":
            return ImpalaTorso(config, ops, channels)
        return ConvTorso(config, ops, channels, CONVOLUTIONS[kind])

    if any(part.image_range for part in task.parts):
        return MixedTorso(task.parts, for_channels)
    if not task.pixels:
        raise UserError(
            f"model.torso: {kind} needs an image, which is a bounded Box of two to four "
            f"axes, but observations are {task.observation_dtype} {list(task.observation_shape)}. "
            "Use none, or your own torso."
        )
    return for_channels(task.observation_shape[0])


def _users_torso(config: ModelConfig, task: TaskSpec, seed: int) -> nn.Module:
    # Modules draw their first weights from torch's global generator, so it is lent and put back.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            torso_class = pkgutil.resolve_name(config.torso)
            kwargs = resolved(config.torso_kwargs)
            if task.parts and _first_parameter(torso_class) == "shapes":
                shapes = {part.key: part.encoded_shape for part in task.parts}
                torso: nn.Module = ByKey(torso_class(shapes, **kwargs), task.parts)
            else:
                torso = torso_class(task.observation_shape, **kwargs)
            return _without_training_state(torso)
        except Exception as error:
            raise UserError(
                f"model.torso: {config.torso} could not be built from the observation shape: "
                + in_users_code(error)
            ) from error


def _first_parameter(function: Callable[..., nn.Module]) -> str | None:
    return next(iter(inspect.signature(function).parameters), None)


def _without_training_state(torso: nn.Module) -> nn.Module:
    """Put the torso in evaluation mode.

    In training mode, dropout and running statistics would be state that nothing restores.
    """
    for layer in torso.eval().modules():
        if isinstance(layer, nn.RNNBase):  # cuDNN gives its gradients only in training mode.
            layer.dropout = 0.0
            layer.train()
            vars(layer)["flatten_parameters"] = _leave_weights_in_place
    return torso


def _leave_weights_in_place() -> None:
    """Do nothing, in place of an RNN's `flatten_parameters`.

    On CUDA, that would move the weights out of the flat tensor that is trained.
    """


def run_torso(torso: nn.Module, observations: Tensor, in_bf16: bool) -> Tensor:
    """The torso's [row, feature] output, which is computed and given in bf16 if `in_bf16`."""
    if not isinstance(torso, PixelTorso):
        observations = observations.to(torch.float32, copy=True)
    if not in_bf16:
        return torso(observations).flatten(1)
    with torch.autocast(observations.device.type, torch.bfloat16):
        return torso(observations).flatten(1).bfloat16()


def measure_torso(config: ModelConfig, task: TaskSpec, in_bf16: bool) -> TorsoSizes:
    """The sizes of the torso.

    It builds the torso and runs it on blank observations, and refuses one that fails on them.
    """
    torso = make_torso(config, task, TORCH)
    assert torso is not None
    blank = np.zeros((2, *task.observation_shape), task.observation_dtype)
    try:
        features = run_torso(torso, torch.from_numpy(blank), in_bf16)
    except Exception as error:
        raise UserError(
            f"model.torso: {config.torso} cannot take observations of shape "
            f"{list(task.observation_shape)}: {in_users_code(error)}"
        ) from error
    is_users_torso = ":" in config.torso
    if len(features) != len(blank) or (is_users_torso and not features.isfinite().all()):
        forward = getattr(torso, "inner", torso).forward.__code__
        raise UserError(
            f"model.torso: {config.torso} ({forward.co_filename}, line "
            f"{forward.co_firstlineno}) must give finite features for each observation."
        )
    gives_q_values = bool(getattr(getattr(torso, "inner", torso), "gives_q_values", False))
    if gives_q_values:
        _check_whole_network(config, task, features.shape[1])
    parameters = sum(parameter.numel() for parameter in torso.parameters())
    return TorsoSizes(features.shape[1], parameters, gives_q_values)


def _check_whole_network(config: ModelConfig, task: TaskSpec, outputs: int) -> None:
    """Refuse a torso that says that it gives the Q-values, if it cannot."""
    needs_layers = {
        "model.history": config.history_steps,
        "model.recurrent": config.recurrent != "none",
        "model.noisy": config.noisy,
        "model.distribution": config.distribution != "none",
        "model.heads": config.heads > 1,
    }
    if clashing := [name for name, is_on in needs_layers.items() if is_on]:
        raise UserError(
            f"model.torso: {config.torso} gives the Q-values itself, which is not defined "
            f"together with {' or '.join(clashing)}."
        )
    if outputs != task.actions:
        raise UserError(
            f"model.torso: {config.torso} sets gives_q_values, so it must give {task.actions} "
            f"values for each observation, one for each action. It gives {outputs}."
        )
