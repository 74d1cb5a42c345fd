"""The game's options, and what follows from them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from qsweep.envs import option_checks
from qsweep.errors import UserError

PREDATOR = "predator"
PREY = "prey"
MOVE_NAMES = ("right", "down", "left", "up", "stay")
STAY = MOVE_NAMES.index("stay")
FRAMES_PER_SECOND = 4

WHOLE_NUMBER_RANGES = {
    "size": (2, 100),
    "vision": (1, 99),
    "predator": (1, 100),
    "prey": (1, 100),
    "episode_length": (1, 10**9),
    "history_length": (1, 32),
    "communication_bits": (0, 8),  # A message has to fit one uint8 cell of a window.
}


@dataclass(frozen=True)
class Options:
    """The game's options, which are checked when they are made."""

    size: int = 10
    vision: int = 5
    predator: int = 3
    prey: int = 1
    success_reward: float = 10
    living_reward: float = -1
    error_reward: float = 0
    cooperate: float = 1
    episode_length: int = 100
    history_length: int = 4
    communication_bits: int = 0
    img_mode: bool = False
    render_mode: str | None = None

    @classmethod
    def from_mapping(cls, options: Mapping[str, Any]) -> Self:
        """The options from keyword arguments, with a `UserError` for an unknown name."""
        option_checks.check_names(options, [field.name for field in fields(cls)], "Predator-prey")
        return cls(**options)

    def __post_init__(self) -> None:
        for name, (low, high) in WHOLE_NUMBER_RANGES.items():
            option_checks.check_whole_number(name, getattr(self, name), low, high)
        for name in ("success_reward", "living_reward", "error_reward", "cooperate"):
            option_checks.check_reward(name, getattr(self, name))
        option_checks.check_switch("img_mode", self.img_mode)
        option_checks.check_render_mode(self.render_mode)
        if self.vision % 2 == 0:
            raise UserError(
                f"`vision` must be odd, so that the window has a centre, not {self.vision}."
            )
        if self.agents > self.size**2:
            raise UserError(
                f"`predator` + `prey` is {self.agents} agents, but a board of `size` {self.size} "
                f"has only {self.size**2} cells to start them on."
            )

    @property
    def agents(self) -> int:
        return self.predator + self.prey

    @property
    def teams(self) -> dict[str, slice]:
        """Where each team lies on the agent axis."""
        return {PREDATOR: slice(0, self.predator), PREY: slice(self.predator, self.agents)}

    @property
    def message_count(self) -> int:
        return 1 << self.communication_bits

    @property
    def action_count(self) -> int:
        return len(MOVE_NAMES) * self.message_count

    @property
    def action_names(self) -> tuple[str, ...]:
        if not self.communication_bits:
            return MOVE_NAMES
        messages = range(self.message_count)
        return tuple(f"{move}, say {message}" for message in messages for move in MOVE_NAMES)
