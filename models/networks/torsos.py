"""Torsos: ordinary `torch.nn` modules that turn observations into the dense layers' features."""

import pkgutil
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from qsweep.errors import UserError
from qsweep.models.settings import ModelSettings
from qsweep.models.task import Task

CONVOLUTIONS = {  # filters, kernel, stride
    "small": ((16, 8, 4), (32, 4, 2)),  # Mnih et al. 2013
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),  # Mnih et al. 2015
}
IMPALA_FILTERS = (16, 32, 32)
SMALLEST_NATURE_PICTURE = 36
BLOCK = 4


def torso_kind(settings: ModelSettings, task: Task) -> str:
    if settings.torso != "auto":
        return settings.torso
    fits = task.pixels and min(task.observation_shape[1:]) >= SMALLEST_NATURE_PICTURE
    return "nature" if fits else "none"


def cpu_has_bf16() -> bool:
    """Any other CPU imitates it, several times slower than fp32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def uses_bf16(settings: ModelSettings) -> bool:
    return cpu_has_bf16() if settings.precision == "auto" else settings.precision == "bf16"


def space_to_depth(pictures: Tensor) -> Tensor:
    """uint8 [n, c, h, w] as channels-last [n, c * 16, h / 4, w / 4], like `pixel_unshuffle`."""
    count, channels, height, width = pictures.shape
    rows, columns = height // BLOCK, width // BLOCK
    # Four pixels of a row stay side by side, so they move as one 32-bit word: a float, because
    # only floats have a quick `index_select`.
    words = pictures[..., : rows * BLOCK, : columns * BLOCK].reshape(count, -1).view(torch.float32)
    words = words.index_select(1, _block_order(channels, rows, columns, pictures.device))
    return words.view(torch.uint8).view(count, rows, columns, -1).permute(0, 3, 1, 2)


@cache
def _block_order(channels: int, rows: int, columns: int, device: torch.device) -> Tensor:
    order = torch.arange(channels * rows * BLOCK * columns, device=device)
    return order.view(channels, rows, BLOCK, columns).permute(1, 3, 0, 2).flatten()


class PixelTorso(nn.Module):
    """Takes uint8 pictures as stored, and gives features in height, width, channel order."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.mean, self.scale = settings.pixel_mean, settings.pixel_scale
        self.number_type = torch.bfloat16 if uses_bf16(settings) else torch.float32

    def centred(self, pictures: Tensor) -> Tensor:
        values = pictures.to(self.number_type, memory_format=torch.channels_last)
        return values - self.mean if self.mean else values


class ConvTorso(PixelTorso):
    def __init__(
        self, settings: ModelSettings, channels: int, layers: Sequence[tuple[int, int, int]]
    ) -> None:
        super().__init__(settings)
        self.normalised = settings.torso_norm
        inputs = [channels, *(filters for filters, _, _ in layers)]
        self.convolutions = nn.ModuleList(
            nn.Conv2d(count, *layer) for count, layer in zip(inputs, layers, strict=False)
        )

    def forward(self, pictures: Tensor) -> Tensor:
        first, *others = self.convolutions
        assert isinstance(first, nn.Conv2d)
        # An 8x8 stride-4 convolution is a 2x2 one over 4x4 blocks, whose kernels are far faster.
        if pictures.dtype == torch.uint8:
            blocks = space_to_depth(pictures)
        else:  # For tracing: ONNX cannot reinterpret bytes.
            height, width = (side - side % BLOCK for side in pictures.shape[2:])
            blocks = functional.pixel_unshuffle(pictures[..., :height, :width], BLOCK)
        weight = functional.pixel_unshuffle(first.weight / self.scale, BLOCK)
        values = self._activate(functional.conv2d(self.centred(blocks), weight, first.bias))
        for convolution in others:
            values = self._activate(convolution(values))
        return values.permute(0, 2, 3, 1).flatten(1)

    def _activate(self, values: Tensor) -> Tensor:
        if self.normalised:
            last = values.permute(0, 2, 3, 1)
            values = functional.layer_norm(last, last.shape[1:]).permute(0, 3, 1, 2)
        return values.relu_()


class _Residual(nn.Sequential):
    def forward(self, values: Tensor) -> Tensor:
        return values + super().forward(values)


class ImpalaTorso(PixelTorso):
    """Espeholt et al. 2018."""

    def __init__(self, settings: ModelSettings, channels: int) -> None:
        super().__init__(settings)
        self.layers = nn.Sequential()
        for filters in IMPALA_FILTERS:
            self.layers.extend([nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(3, 2, 1)])
            for _ in range(2):
                first, second = (nn.Conv2d(filters, filters, 3, padding=1) for _ in range(2))
                self.layers.append(_Residual(nn.ReLU(), first, nn.ReLU(), second))
            channels = filters

    def forward(self, pictures: Tensor) -> Tensor:
        values = self.layers(self.centred(pictures) / self.scale).relu()
        return values.permute(0, 2, 3, 1).flatten(1)


def make_torso(settings: ModelSettings, task: Task, seed: int = 0) -> nn.Module | None:
    kind = torso_kind(settings, task)
    if kind == "none":
        return None
    if ":" not in kind and not task.pixels:
        raise UserError(
            f"model.torso: {kind} needs uint8 pictures, but observations are "
            f"{task.observation_dtype} {list(task.observation_shape)}. Use none, or your own."
        )
    # Modules draw their first weights from torch's global generator, so it is lent and put back.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if kind == "impala":
            return ImpalaTorso(settings, task.observation_shape[0])
        if kind in CONVOLUTIONS:
            return ConvTorso(settings, task.observation_shape[0], CONVOLUTIONS[kind])
        try:
            # Evaluation mode: dropout or running statistics would be state that nothing restores.
            return pkgutil.resolve_name(kind)(task.observation_shape).eval()
        except Exception as error:
            raise UserError(
                f"model.torso: {kind} could not be built from the observation shape: {error!r}"
            ) from error


def run_torso(torso: nn.Module, observations: Tensor, in_bf16: bool) -> Tensor:
    if not isinstance(torso, PixelTorso):
        observations = observations.to(torch.float32, copy=True)
    with torch.autocast(observations.device.type, torch.bfloat16, enabled=in_bf16):
        return torso(observations).flatten(1)


def torso_tensors(torso: nn.Module) -> dict[str, Tensor]:
    """Parameters and real-valued buffers: all that a policy file must hold of the torso."""
    tensors = [*torso.named_parameters(), *torso.named_buffers()]
    return {f"torso.{name}": tensor for name, tensor in tensors if tensor.is_floating_point()}
