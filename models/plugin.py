"""Plugins: a user's idea that is not a loss, called at four points of learning."""

import copy
import inspect
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePath
from types import ModuleType
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from qsweep.errors import UserError
from qsweep.models.batches import Batch, Transition
from qsweep.models.dqn import DQN
from qsweep.models.objectives import Losses

HOOKS = ("reward", "batch", "loss", "after_update")


class Learner(Protocol):
    """What a plugin may use of the learner."""

    online: DQN
    target: DQN
    step: int
    updates: int

    @property
    def rng(self) -> np.random.Generator:
        """The plugins' random stream."""

    def reset(self, module: nn.Module) -> None:
        """Draw new weights for the module, and clear the optimiser's moments for them."""

    def log(self, name: str, value: Any) -> None:
        """Record a number, or an array's mean, as a metric."""


class Plugin(nn.Module):
    """A module that `agent.plugins` names, built anew for each run. Every method is optional.

    Its parameters are trained with the network. They, its buffers and its plain attributes are part
    of every checkpoint, and none of them is in the policy file.
    """

    learner: Learner

    def __new__(cls, learner: Any = None, *args: Any, **kwargs: Any) -> Self:
        # This is not left to `__init__`, so that a subclass need not call `super().__init__`.
        plugin = super().__new__(cls)
        nn.Module.__init__(plugin)
        plugin.learner = learner
        return plugin

    def __init__(self, learner: Learner | None = None) -> None:
        pass

    def log(self, name: str, value: Any) -> None:
        """Record a number, or an array's mean. The curves and MLflow show its running mean."""
        self.learner.log(name, value)

    def reward(self, transition: Transition) -> np.ndarray:
        """A bonus for each row of a step, in the task's units. It is learned from, never scored."""
        return np.zeros(len(transition.reward))

    def batch(self, batch: Batch[Tensor]) -> Batch[Tensor]:
        """Return the batch to learn from, which a plugin may change, as for augmentation."""
        return batch

    def loss(self, online: DQN, target: DQN, batch: Batch[Tensor]) -> Losses:
        """A term that is added to each row's loss."""
        return torch.zeros_like(batch.reward)

    def after_update(self, learner: Learner) -> None:
        """Do any work that follows each gradient step."""


def defines(plugin: Plugin | type[Plugin], hook: str) -> bool:
    """Whether the plugin overrides `hook`, which is one of the `HOOKS`."""
    kind = plugin if isinstance(plugin, type) else type(plugin)
    return getattr(kind, hook) is not getattr(Plugin, hook)


class ParameterGuard:
    """Keeps what plugins do to parameters from silently having no effect."""

    def __init__(self, online: DQN, target: DQN, plugins: Sequence[Plugin]) -> None:
        self._online = online
        self._modules = nn.ModuleDict({"online": online, "plugins": nn.ModuleList(plugins)})
        self._built = dict(self._modules.named_parameters())
        parameters = {*self._built.values(), *target.parameters()}
        self._views = [(parameter, parameter.data) for parameter in parameters]
        self.check()

    def take_back(self) -> None:
        """Move back into the flat tensor any parameter whose `data` was assigned to.

        Such an assignment takes a parameter out of the tensor that is trained.
        """
        for parameter, view in self._views:
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter.data)

    def check(self) -> None:
        """Refuse parameters made during training, and hooks or freezing that kernels ignore."""
        for name, parameter in self._modules.named_parameters():
            is_in_use = name.startswith("online.") or parameter.grad is not None
            if name not in self._built or (is_in_use and parameter is not self._built[name]):
                raise UserError(
                    f"agent.plugins: {name} was made during training, so it would be neither "
                    "trained nor resumed. Build it in __init__, and renew it by learner.reset."
                )
        for layer in self._online.bypassed_layers():
            is_hooked = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
            if is_hooked or not all(param.requires_grad for param in layer.parameters()):
                raise UserError(
                    "agent.plugins: a layer of the network has a hook or is frozen, which the "
                    "kernels would ignore. Set train.backend: torch."
                )


def get_plugin_state(plugin: Plugin) -> dict[str, Any]:
    """The plugin's `state_dict` and its attributes, as arrays and JSON."""
    return {
        "state_dict": _encode(dict(plugin.state_dict()), "state_dict"),
        "attributes": {
            prefix: _encode_attributes(module, type(module).__name__)
            for prefix, module in _modules_with_attributes(plugin).items()
        },
    }


def set_plugin_state(plugin: Plugin, state: Mapping[str, Any]) -> None:
    """Restore what `get_plugin_state` gave, into a newly built plugin."""
    saved = _decode(state["state_dict"], None)
    for name, buffer in plugin.named_buffers():
        if name in saved and buffer.shape != saved[name].shape:  # It has grown since it was built.
            buffer.data = buffer.new_empty(saved[name].shape)
    plugin.load_state_dict(saved)
    for prefix, module in _modules_with_attributes(plugin).items():
        _decode_attributes(state["attributes"][prefix], module)


_MODULE_ATTRIBUTES = {*vars(nn.Module()), "learner"}
_CONSTANTS = (
    PurePath,
    ModuleType,
    type,
    partial,
    np.ufunc,
    range,
    slice,
    np.dtype,
    torch.dtype,
    torch.device,
)
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, Counter, defaultdict)}


def _modules_with_attributes(plugin: Plugin) -> dict[str, nn.Module]:
    """The modules whose plain attributes are saved, which are those of the user's own classes.

    One with `get_extra_state` says for itself what is to be saved.
    """
    return {
        prefix: module
        for prefix, module in plugin.named_modules()
        if not type(module).__module__.startswith(("torch.", "qsweep."))
        and type(module).get_extra_state is nn.Module.get_extra_state
    }


def _encode_attributes(owner: Any, path: str) -> dict[str, Any]:
    return {
        name: _encode(value, f"{path}.{name}")
        for name, value in vars(owner).items()
        if name not in _MODULE_ATTRIBUTES
    }


def _decode_attributes(encoded: Mapping[str, Any], owner: Any) -> None:
    for name, value in encoded.items():
        vars(owner)[name] = _decode(value, vars(owner).get(name))


def _encode(value: Any, path: str) -> Any:
    """Encode a value: a JSON scalar as itself, and any other as a list of its kind and content.

    `path` names the value in an error.
    """
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biuf":
        if isinstance(value, np.generic):
            return ["scalar", [value.dtype.str, value.item()]]
        return ["array", value]
    if isinstance(value, Tensor):
        return ["tensor", value.numpy(force=True)]
    if kind is bytes:
        return ["bytes", value.hex()]
    if isinstance(value, np.random.Generator):
        return ["generator", value.bit_generator.state]
    if kind in _SEQUENCES.values():
        return [kind.__name__, [_encode(item, path) for item in value]]
    if kind is deque:
        return ["deque", [value.maxlen, _encode(list(value), path)]]
    if isinstance(value, tuple) and hasattr(sys.modules[kind.__module__], kind.__name__):
        return ["namedtuple", [kind.__module__, kind.__name__, _encode(list(value), path)]]
    if isinstance(value, dict):
        items = [[_encode(key, path), _encode(item, path)] for key, item in value.items()]
        return [kind.__name__ if kind in _MAPPINGS.values() else "dict", items]
    if hasattr(kind, "load_state_dict"):
        return ["state_dict", _encode(value.state_dict(), path)]
    is_from_qsweep = kind.__module__.startswith("qsweep.")
    if is_from_qsweep or inspect.isroutine(value) or isinstance(value, _CONSTANTS):
        return ["constant", None]
    raise UserError(
        f"agent.plugins: {path} is a {kind.__name__}, which a checkpoint cannot hold. Keep its "
        "data in arrays, tensors, dicts or lists, or define get_extra_state and set_extra_state."
    )


def _decode(encoded: Any, built: Any) -> Any:
    """Rebuild a value that `_encode` encoded.

    `built` is what the new plugin's `__init__` has put in the same place, if anything.
    """
    if not isinstance(encoded, list):
        return encoded
    kind, content = encoded
    if kind in _SEQUENCES:
        return _decode_sequence(kind, content, built)
    if kind in _MAPPINGS:
        return _decode_mapping(kind, content, built)
    match kind:
        case "deque":
            maxlen, items = content
            return deque(_decode(items, None), maxlen)
        case "namedtuple":
            module, name, items = content
            return tuple.__new__(vars(sys.modules[module])[name], _decode(items, None))
        case "scalar":
            dtype, value = content
            return np.dtype(dtype).type(value)
        case "array":
            return content
        case "tensor" if isinstance(built, Tensor) and built.shape == content.shape:
            built.detach().copy_(torch.from_numpy(content))
        case "tensor":
            return torch.from_numpy(content)
        case "bytes":
            return bytes.fromhex(content)
        case "generator":
            built = built or np.random.default_rng(0)
            built.bit_generator.state = content
        case "state_dict":
            built.load_state_dict(_decode(content, None))
    # What is left was restored in place, or is a constant that stays as it was built.
    return built


def _decode_sequence(kind: str, content: list[Any], built: Any) -> Any:
    is_aligned = type(built) in (list, tuple) and len(built) == len(content)
    built_items = built if is_aligned else [None] * len(content)
    return _SEQUENCES[kind](map(_decode, content, built_items))


def _decode_mapping(kind: str, content: list[Any], built: Any) -> Any:
    # Filling the built one keeps a defaultdict's factory.
    mapping = built if isinstance(built, dict) else _MAPPINGS[kind]()
    keys = [_decode(key, None) for key, _ in content]
    built_items = copy.copy(mapping)
    mapping.clear()
    for key, (_, item) in zip(keys, content, strict=True):
        is_built = key in built_items or getattr(built_items, "default_factory", None)
        mapping[key] = _decode(item, built_items[key] if is_built else None)
    return mapping
