"""A Gymnasium vector environment, in any autoreset mode, as a `VectorEnv`."""

import copy
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from gymnasium.vector import AutoresetMode

from qsweep.envs.action_masks import allowed_outputs, joined, layout_of
from qsweep.envs.adapters.action_history import ActionHistory, Kind, Role
from qsweep.envs.adapters.batched import (
    BatchEncoder,
    action_batch,
    allowed_batch,
    info_entry,
    mask_row,
    observation_row,
)
from qsweep.envs.adapters.masks import read_mask
from qsweep.envs.adapters.randomness import IsolatedRandomness
from qsweep.envs.adapters.sequential import EnvErrors
from qsweep.envs.images import as_rgb
from qsweep.envs.vector import SOLO, EnvSpec, Seeding, StepResult, VectorEnv
from qsweep.errors import QsweepError, UserError
from qsweep.observation import Observation


class BatchedVectorEnv(VectorEnv):
    """A vector of Gymnasium's, which steps all its environments in one call.

    Its `spec.resets` say how much of `reset` it can obey. Where they `spend_a_step`, only all
    environments can be reset together, and the step after an episode's end is no transition.
    It is restored by making its calls again, from the last reset of all environments.
    """

    def __init__(self, name: str, vector: Any, spec: EnvSpec) -> None:
        assert spec.resets
        self.spec = spec
        self.mask_forms: dict[str, dict[str, Any]] = {}
        """What the first mask has shown of the `mask_` fields of the team's spec."""
        self._name = name
        self._vector = vector
        self._count = vector.num_envs
        self._resets = spec.resets
        self._is_same_step = spec.resets.mode is AutoresetMode.SAME_STEP
        self._team = spec.teams[SOLO]
        self._encode = BatchEncoder(self._team, self._count)
        self._errors = EnvErrors(name)
        self._randomness = IsolatedRandomness(vector, spec.generators)
        self._own_streams: AbstractContextManager[None] = (
            self._randomness if spec.generators else nullcontext()
        )
        self._history = self._own_history = ActionHistory()
        self._role = Role.TRAINING
        self._batch: Any = None
        """The observations that the vector last gave."""
        self._info: Mapping[str, Any] = {}
        self._current: Observation
        """The encoded `_batch`. In SAME_STEP mode, it may be of episodes that have yet to start."""
        self._shown: Observation
        """What `observe` gives. Its arrays are replaced, and never changed."""
        self._has_ended = np.zeros(self._count, bool)
        """Flags the environments whose episodes the last step ended, until they are reset."""
        self._frames: Any = None

    def record_into(self, history: ActionHistory, role: Role) -> None:
        """Add every call from now on to this history, which then takes the place of `get_state`."""
        self._history = history
        self._role = role
        history.add(Kind.OPEN, role, np.array([self._count]))

    def _record(self, kind: Kind, numbers: np.ndarray, *answer: np.ndarray) -> None:
        shown = [part for part in self._shown if part is not None]
        self._history.add(kind, self._role, numbers, [*shown, *answer])

    def _refuse(self, fault: str) -> NoReturn:
        raise UserError(f"The vector environment {self._name} {fault}.")

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        where = np.zeros(self._count, bool)
        where[indices] = True
        by_env: list[Any] = [None] * self._count
        for index, seed in zip(indices.tolist(), seeds.tolist(), strict=True):
            by_env[index] = seed
        with self._errors:
            if len(indices) == self._count:
                self._reset_all(by_env)
            else:
                with self._own_streams:
                    self._start(where, by_env)
                self._shown = _chosen(where, self._current, self._shown)
        self._record(Kind.RESET, np.concatenate([indices, seeds]))

    def _reset_all(self, seeds: list[int]) -> None:
        seed = seeds[0] if self._resets.seeding is Seeding.VECTOR else seeds
        with self._randomness.seeded(seeds[0]) if self.spec.generators else nullcontext():
            self._take(*self._vector.reset(seed=seed))
        self._shown = self._current
        self._has_ended = np.zeros(self._count, bool)
        self._own_history.calls.clear()

    def _start(self, where: np.ndarray, seeds: list[int | None] | None = None) -> None:
        """Start an episode in some of the environments, and leave the others as they are."""
        resets = self._resets
        if resets.is_partial:
            seed = seeds if resets.seeding is Seeding.EPISODE else None
            batch, info = self._vector.reset(seed=seed, options={"reset_mask": where.copy()})
            earlier = self._current
            self._take(batch, info)
            has_changed = self._current.values[~where] != earlier.values[~where]
            if resets.seeding is Seeding.VECTOR and has_changed.any():
                self._refuse(
                    "changed the observations of environments that options['reset_mask'] left "
                    "out. With autoreset DISABLED, a reset must leave those as they are"
                )
            self._current = _chosen(where, self._current, earlier)
        elif not (self._is_same_step and self._has_ended[where].all()):
            self._refuse("can only reset all its environments together")
        self._has_ended = self._has_ended & ~where

    def _take(self, batch: Any, info: Mapping[str, Any]) -> None:
        """Take in and encode what the vector has answered."""
        self._batch = batch
        self._info = info
        mask = None
        if self._team.masked:
            if not self.mask_forms:
                self._note_mask_form(mask_row(self._team, batch, info, 0))
            mask = allowed_batch(self._team, batch, info, self._count)
        elif self._team.mask_name in info:
            self.late_masks = frozenset([SOLO])
        self._current = Observation(self._encode(batch), mask)

    def _note_mask_form(self, mask: Any) -> None:
        if mask is not None:
            team = self._team
            form = {
                "mask_dtype": joined(mask, team.actions.space).dtype.name,
                "mask_layout": layout_of(mask, team.actions, team.mask_layout),
            }
            self.mask_forms[SOLO] = form
            self._team = replace(team, mask_layout=form["mask_layout"])

    def observe(self) -> dict[str, Observation]:
        values, mask = self._shown[:2]
        self._check_finite(values, "an observation")
        return {SOLO: Observation(values.copy(), None if mask is None else mask.copy())}

    def raw_observations(self, team: str) -> list[Any]:
        space = self._team.observation_space
        rows = [
            self._last_observation(index)
            if self._is_same_step and self._has_ended[index]
            else observation_row(self._batch, index, space)
            for index in range(self._count)
        ]
        return copy.deepcopy(rows)  # They may be the environment's own state.

    def step(
        self, actions: Mapping[str, np.ndarray], running: np.ndarray | None = None
    ) -> StepResult:
        return self._step(actions[SOLO].reshape(self._count, -1), running)

    def replay_step(self, numbers: np.ndarray, has_flags: bool) -> None:
        """Take a step as an `ActionHistory` has recorded it."""
        by_env = numbers.reshape(self._count, -1)
        if has_flags:
            self._step(by_env[:, :-1], by_env[:, -1] != 0)
        else:
            self._step(by_env, None)

    def _step(self, outputs: np.ndarray, running: np.ndarray | None) -> StepResult:
        with self._errors, self._own_streams:
            played = outputs if running is None else self._with_idle_play(outputs, running)
            actions = action_batch(self._team.actions, played, self._vector.single_action_space)
            batch, rewards, terminated, truncated, info = self._vector.step(actions)
            rewards = self._per_env(rewards, np.float64, "rewards")
            terminated = self._per_env(terminated, bool, "terminations")
            done = terminated | self._per_env(truncated, bool, "truncations")
            self._check_mode(done, info)
            self._has_ended = done
            self._take(batch, info)
            shown = self._with_last_observations() if self._is_same_step else self._current
        if running is None:
            self._shown = shown
            self._record(Kind.STEP, outputs, rewards, terminated, done)
        else:
            self._shown = _chosen(running, shown, self._shown)
            rewards = np.where(running, rewards, 0.0)
            terminated = terminated & running
            done = done & running
            if outputs.dtype != object:  # A rule's play is never restored.
                numbers = np.column_stack([outputs, running])
                self._record(Kind.STEP_SOME, numbers, rewards, terminated, done)
        self._check_finite(rewards, "a reward")
        return StepResult({SOLO: rewards}, {SOLO: terminated}, done.copy(), done & ~terminated)

    def _with_idle_play(self, outputs: np.ndarray, running: np.ndarray) -> np.ndarray:
        """The outputs, with allowed ones for the environments that are stepped but do not count."""
        if running.all():
            return outputs
        if self._resets.is_partial and not self._is_same_step and self._has_ended.any():
            self._start(self._has_ended)
        actions = self._team.actions
        allowed = self._current.mask
        if allowed is None:
            allowed = np.ones(actions.outputs, bool)
        return np.where(running[:, None], outputs, actions.first_best(allowed))

    def _per_env(self, values: Any, dtype: type, what: str) -> np.ndarray:
        array: np.ndarray = np.array(values, dtype)
        if array.size != self._count:
            self._refuse(f"gave {array.size} {what} for {self._count} environments")
        return array.reshape(self._count)

    def _check_mode(self, done: np.ndarray, info: Mapping[str, Any]) -> None:
        """Refuse a vector whose step shows that it does not reset as its metadata say."""
        if self._is_same_step:
            return
        if "final_obs" in info or "final_observation" in info:
            self._refuse("gives a final observation in info, so its autoreset_mode is SAME_STEP")
        if self._resets.spend_a_step and (done & self._has_ended).any():
            self._refuse(
                "ended an episode in the step that, by its autoreset_mode NEXT_STEP, only starts it"
            )

    def _with_last_observations(self) -> Observation:
        """The present observations, but the last one of each episode that has just ended."""
        if not self._has_ended.any():
            return self._current
        team = self._team
        values = self._current.values.copy()
        mask = None if self._current.mask is None else self._current.mask.copy()
        for index in np.flatnonzero(self._has_ended).tolist():
            observation = self._last_observation(index)
            values[index] = team.encoder(observation)
            if mask is not None:
                info = self._last_info(index) if team.mask_name in self._info else None
                flags = read_mask(team.mask_name, None, observation, info)
                mask[index] = allowed_outputs(flags, team.actions, team.mask_layout)
        return Observation(values, mask)

    def _last_observation(self, index: int) -> Any:
        """The observation with which an episode has ended, in SAME_STEP mode."""
        batch = self._info.get("final_obs")
        if batch is None:
            self._refuse("has the autoreset_mode SAME_STEP, and gave no info['final_obs']")
        if isinstance(batch, list) or (isinstance(batch, np.ndarray) and batch.dtype == object):
            return batch[index]
        return observation_row(batch, index, self._team.observation_space)

    def _last_info(self, index: int) -> Mapping[str, Any]:
        """The info with which an episode has ended, in SAME_STEP mode."""
        info = info_entry(self._info, "final_info", index)
        if info is None:
            self._refuse(
                "has the autoreset_mode SAME_STEP, and gave no info['final_info'], from which an "
                "episode's last action mask and env.info_metrics are read"
            )
        return info

    def info_keys(self) -> set[str]:
        """The keys of the latest infos."""
        keys = set(self._info)
        if self.spec.info_metrics and self._is_same_step and self._has_ended[0]:
            keys |= self._last_info(0).keys()
        return {key for key in keys if not str(key).startswith("_")}

    def metrics(self) -> dict[str, np.ndarray]:
        """The [env] values of the spec's `info_metrics`. A key that is missing counts as 0."""
        return {
            key: np.array([self._metric(key, index) for index in range(self._count)])
            for key in self.spec.info_metrics
        }

    def _metric(self, key: str, index: int) -> float:
        has_ended = self._has_ended[index]
        if has_ended and self._is_same_step:
            reported = self._last_info(index).get(key)
        else:
            reported = info_entry(self._info, key, index)
        try:
            value = np.asarray(0 if reported is None else reported, float).reshape(())
        except (TypeError, ValueError):
            raise UserError(
                f"env.info_metrics: info[{key!r}] is {reported!r}, which is not one number."
            ) from None
        if has_ended:
            self._check_finite(value, f"info[{key!r}]")
        # An array of results needs some filler for the episodes that have none yet.
        return value.item() if np.isfinite(value) else 0.0

    def _check_finite(self, values: np.ndarray, what: str) -> None:
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise QsweepError(f"The environment {self._name} returned NaN or infinity in {what}.")

    def get_state(self) -> dict[str, Any]:
        return {"calls": np.frombuffer(bytes(self._own_history.calls), np.uint8)}

    def set_state(self, state: Mapping[str, Any]) -> list[int]:
        calls = state["calls"].tobytes()
        if calls and self._history is self._own_history:
            self._own_history.calls.clear()
            # In an episode that runs differently, a recorded move may be illegal.
            with suppress(QsweepError):
                if self._own_history.replay(calls, self, lambda role, count: self):
                    return []
        return list(range(self._count))

    def render(self, index: int) -> np.ndarray | None:
        if self._vector.render_mode != "rgb_array":
            return None
        # In SAME_STEP mode the next episode has begun, so the last image is the one before.
        if not (self._is_same_step and self._has_ended[index]):
            with self._errors:
                self._frames = self._vector.render()
        frame = None if self._frames is None else self._frames[index]
        return None if frame is None else as_rgb(frame)

    def close(self) -> None:
        if self._vector is not None:
            self._history.add(Kind.CLOSE, self._role, np.array([]))
            self._vector.close()
            self._vector = None


def _chosen(where: np.ndarray, flagged: Observation, others: Observation) -> Observation:
    """New observations, which are the first ones in the flagged environments."""
    values = others.values.copy()
    values[where] = flagged.values[where]
    if flagged.mask is None or others.mask is None:
        return Observation(values)
    return Observation(values, np.where(where[:, None], flagged.mask, others.mask))
