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
from qsweep.models.batches import Part, TaskSpec
from qsweep.models.config import ModelConfig
from qsweep.models.layers import Conv2d
from qsweep.models.operations import TORCH, Operations, centred


def split(rows: Tensor, parts: Sequence[Part]) -> dict[str, Tensor]:
    """Each entry by its key. Images are [row, channel, height, width], from 0 to 255."""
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
        self.inner, self.parts = inner, parts

    def forward(self, rows: Tensor) -> Tensor:
        return self.inner(split(rows, self.parts))


class MixedTorso(nn.Module):
    """Convolutions for each image, whose features are joined with the other entries."""

    def __init__(self, parts: Sequence[Part], for_channels: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.parts, self.keys = parts, [part.key for part in parts if part.image_range]
        channels = [part.encoded_shape[0] for part in parts if part.image_range]
        self.images = nn.ModuleList(map(for_channels, channels))

    def forward(self, rows: Tensor) -> Tensor:
        entries = split(rows, self.parts)
        for key, torso in zip(self.keys, self.images, strict=True):
            entries[key] = torso(entries[key].to(torch.uint8))
        return torch.cat(
            [values.reshape(rows.shape[0], -1).float() for values in entries.values()], 1
        )


CONVOLUTIONS = {  # filters, size, stride
    "small": ((16, 8, 4), (32, 4, 2)),  # Mnih et al. 2013
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),  # Mnih et al. 2015
    "der": ((32, 5, 5), (64, 5, 5)),  # Data-efficient Rainbow, van Hasselt et al. 2019
    "minatar": ((16, 3, 1),),  # Young and Tian 2019
}
IMPALA_FILTERS = (16, 32, 32)


class PixelTorso(nn.Module):
    """Takes uint8 images as stored, and gives features in height, width, channel order."""

    def __init__(self, config: ModelConfig, ops: Operations) -> None:
        super().__init__()
        self.mean, self.scale, self.ops = config.pixel_mean, config.pixel_scale, ops


class ConvTorso(PixelTorso):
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
        """The result has its channels last."""
        values = values.permute(0, 2, 3, 1)
        if self.normalised:
            values = self.ops.layer_norm(values.flatten(1)).view(values.shape)
        return values.relu()


class _Residual(nn.Sequential):
    def forward(self, values: Tensor) -> Tensor:
        return values + super().forward(values)


class ImpalaTorso(PixelTorso):
    """Espeholt et al. 2018."""

    def __init__(self, config: ModelConfig, ops: Operations, channels: int) -> None:
        super().__init__(config, ops)
        self.layers = nn.Sequential()
        for filters in IMPALA_FILTERS:
            self.layers.extend([Conv2d(ops, channels, filters, 3, 1, 1), nn.MaxPool2d(3, 2, 1)])
            for _ in range(2):
                first, second = (Conv2d(ops, filters, filters, 3, 1, 1) for _ in range(2))
                self.layers.append(_Residual(nn.ReLU(), first, nn.ReLU(), second))
            channels = filters

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(centred(images, self.mean) / self.scale).relu().permute(0, 2, 3, 1)


def make_torso(
    config: ModelConfig, task: TaskSpec, ops: Operations, seed: int = 0
) -> nn.Module | None:
    """`seed` gives a user's torso its first weights. The built-in ones are left uninitialised."""
    kind = task.torso_kind(config.torso)
    if kind == "none":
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
            kind, kwargs = pkgutil.resolve_name(config.torso), resolved(config.torso_kwargs)
            if task.parts and next(iter(inspect.signature(kind).parameters), None) == "shapes":
                shapes = {part.key: part.encoded_shape for part in task.parts}
                torso: nn.Module = ByKey(kind(shapes, **kwargs), task.parts)
            else:
                torso = kind(task.observation_shape, **kwargs)
            return _without_training_state(torso)
        except Exception as error:
            raise UserError(
                f"model.torso: {config.torso} could not be built from the observation shape: "
                + in_users_code(error)
            ) from error


def _without_training_state(torso: nn.Module) -> nn.Module:
    """In training mode, dropout and running statistics would be state that nothing restores."""
    for layer in torso.eval().modules():
        if isinstance(layer, nn.RNNBase):  # cuDNN gives its gradients only in training mode.
            layer.dropout = 0.0
            layer.train()
            vars(layer)["flatten_parameters"] = _leave_weights_in_place
    return torso


def _leave_weights_in_place() -> None:
    """On CUDA, `flatten_parameters` would move them out of the flat tensor that is trained."""


def run_torso(torso: nn.Module, observations: Tensor, in_bf16: bool) -> Tensor:
    if not isinstance(torso, PixelTorso):
        observations = observations.to(torch.float32, copy=True)
    if not in_bf16:
        return torso(observations).flatten(1)
    with torch.autocast(observations.device.type, torch.bfloat16):
        return torso(observations).flatten(1).bfloat16()


def measure_torso(config: ModelConfig, task: TaskSpec, in_bf16: bool) -> tuple[int, int]:
    """How many features it gives, and how many parameters it has."""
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
    is_own = ":" in config.torso
    if len(features) != len(blank) or (is_own and not features.isfinite().all()):
        forward = getattr(torso, "inner", torso).forward.__code__
        raise UserError(
            f"model.torso: {config.torso} ({forward.co_filename}, line "
            f"{forward.co_firstlineno}) must give finite features for each observation."
        )
    return features.shape[1], sum(parameter.numel() for parameter in torso.parameters())
