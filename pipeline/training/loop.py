"""The one training loop. It acts, steps, lets each learner learn, and yields events."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from qsweep.envs.games import View
from qsweep.models.learners.base import Decision
from qsweep.models.networks.q_network import QNetwork
from qsweep.models.replay.ring import keep_members
from qsweep.models.task import Clock, Sight, uniforms
from qsweep.pipeline.training.assembly import make_learner
from qsweep.pipeline.training.evaluation import means, score
from qsweep.pipeline.training.events import Ended, EpisodesEnded, Event, Logged, Member, Stepped
from qsweep.pipeline.training.players import fixed_player, greedy_player
from qsweep.pipeline.training.policy import TeamWeights
from qsweep.pipeline.training.setting import LEARNED, make_setting
from qsweep.pipeline.training.streams import PERIODIC_EPISODES, TRAINING_EPISODES, MemberStreams
from qsweep.pipeline.training.tally import Tally

logger = logging.getLogger("qsweep")


class Batch:
    """Members that train together. They differ only in seed, gamma, learning rate and epsilon."""

    _views: dict[str, View]

    def __init__(self, members: Sequence[Member]) -> None:
        self._setting = make_setting(members[0].config)
        self._train, self._envs = members[0].config.train, members[0].config.env.num_envs
        self.step = 0
        self._assemble(members)
        self._games = self._setting.environment.make_games(len(members) * self._envs)
        self._start_episodes(np.ones((len(members), self._envs), bool))

    def _assemble(self, members: Sequence[Member]) -> None:
        setting = self._setting
        self.members = list(members)
        self._streams = MemberStreams([member.seed for member in members])
        self._learners = {
            team: make_learner(setting, team, members, self._streams) for team in setting.learned
        }
        self._tallies = {team: Tally(len(members), self._envs) for team in setting.learned}
        self._opponents = {
            team: fixed_player(setting, team, kind, len(members))
            for team, kind in setting.players.items()
            if kind != LEARNED
        }

    def run(self) -> Iterator[Event]:
        clock = self._clock()
        while self.members:
            if len(clock.progress) != len(self.members):
                clock = self._clock()
            decisions, rewards, ended = self._play_step(clock)
            for team, tally in self._tallies.items():
                tally.count_step(decisions[team], rewards[team])
            healthy = self._healthy(decisions)
            if ended.any():
                if self._train.log_episodes:
                    yield from self._episode_events(decisions, ended & healthy[:, None])
                for tally in self._tallies.values():
                    tally.count_endings(ended)
                self._start_episodes(ended)
            clock = self._clock()
            due = self._is_due(self._train.log_every_steps) or self._is_due(
                self._train.eval_every_steps
            )
            if due or max(clock.progress) >= 1 or not healthy.all():
                yield from self._report(decisions, healthy, clock, due)
            yield Stepped(self.step, list(clock.progress))

    def _play_step(
        self, clock: Clock
    ) -> tuple[dict[str, Decision], dict[str, np.ndarray], np.ndarray]:
        games, views = self._games, self._views
        before = {team: self._sight(team, views[team]) for team in self._learners}
        decisions = {team: self._learners[team].act(before[team], clock) for team in before}
        actions = {
            team: decision.action.reshape(-1, decision.action.shape[2])
            for team, decision in decisions.items()
        }
        for team, play in self._opponents.items():
            actions[team] = play(games, views[team], self._luck)
        outcome = games.step(actions)
        self._views = games.observe()
        self.step += self._envs
        ended = self._by_member(outcome.ended)
        rewards = {team: self._by_member(outcome.rewards[team]) for team in before}
        for team, learner in self._learners.items():
            learner.learn(
                before[team],
                decisions[team].action,
                rewards[team],
                self._by_member(outcome.terminated[team]),
                self._sight(team, self._views[team]),
                ended,
                clock._replace(step=self.step),
            )
        return decisions, rewards, ended

    def _by_member(self, by_slot: np.ndarray) -> np.ndarray:
        return by_slot.reshape(-1, self._envs, *by_slot.shape[1:])

    def _sight(self, team: str, view: View) -> Sight:
        if not self._learners[team].network.architecture.task.masked:
            view = view._replace(mask=None)
        return Sight(*view.map(self._by_member))

    def _luck(self, team: str) -> np.ndarray:
        agents = self._setting.spec.teams[team].agents
        return uniforms(self._streams(f"{team}/opponent"), self._envs, agents)

    def _start_episodes(self, where: np.ndarray) -> None:
        slots, streams = np.flatnonzero(where), self._streams("episodes")
        luck = [streams[member].random() for member in (slots // self._envs).tolist()]
        seeds = [TRAINING_EPISODES[int(share * len(TRAINING_EPISODES))] for share in luck]
        self._games.reset(slots, np.array(seeds))
        self._views = self._games.observe()

    def _clock(self) -> Clock:
        steps, episodes = self._train.total_steps, self._train.total_episodes
        progress = [min(self.step / steps, 1.0) if steps else 0.0] * len(self.members)
        if episodes:
            played = self._tallies[self._setting.learned[0]].episodes
            progress = np.maximum(progress, np.minimum(played / episodes, 1)).tolist()
        return Clock(self.step, progress, steps)

    def _is_due(self, period: int) -> bool:
        return period > 0 and self.step % period < self._envs

    def _healthy(self, decisions: Mapping[str, Decision]) -> np.ndarray:
        signs = [
            learner.loss_sum + decisions[team].max_q.sum((1, 2), np.float64)
            for team, learner in self._learners.items()
        ]
        return np.all(np.isfinite(signs), axis=0)

    def _episode_events(
        self, decisions: Mapping[str, Decision], ended: np.ndarray
    ) -> Iterator[Event]:
        team = self._setting.learned[0]
        for index in np.flatnonzero(ended.any(1)).tolist():
            rows = self._tallies[team].episode_rows(index, ended, decisions[team], self.step)
            yield EpisodesEnded(self.members[index], rows)

    def _report(
        self, decisions: Mapping[str, Decision], healthy: np.ndarray, clock: Clock, due: bool
    ) -> Iterator[Event]:
        finished = np.array(clock.progress) >= 1
        logs = finished | due
        for learner in self._learners.values():
            # Only at a member's own rows, or another's ending could move the step it diverges at.
            healthy = healthy & (learner.has_finite_weights() | ~logs)
        period = self._train.eval_every_steps
        scored = np.flatnonzero(
            healthy & (self._is_due(period) | (finished & (period > 0)))
        ).tolist()
        scores = dict(zip(scored, self._evaluate(scored), strict=True))
        for index, member in enumerate(self.members):
            if not healthy[index]:
                yield Ended(member, "diverged", self.step, None)
            elif logs[index]:
                row = self._row(index, decisions, clock) | scores.get(index, {})
                yield Logged(member, row, self._weights(index) if index in scores else None)
                if finished[index]:
                    yield Ended(member, "finished", self.step, self._weights(index))
        self.drop([self.members[index].id for index in np.flatnonzero(finished | ~healthy)])

    def _row(self, index: int, decisions: Mapping[str, Decision], clock: Clock) -> dict[str, float]:
        first, *others = self._setting.learned
        rows = {
            team: self._tallies[team].take_row(index, self.step, learner, decisions[team])
            for team, learner in self._learners.items()
        }
        row = {"seed": self.members[index].seed, "step": self.step, **rows[first]}
        row["learning_rate"] = self._learners[first].learning_rates(clock)[index]
        for team in others:
            own = ("return", "loss", "max_q")
            row |= {f"{name}_{team}": rows[team][name] for name in own if name in rows[team]}
        return row

    def _evaluate(self, indices: list[int]) -> list[dict[str, float]]:
        if not indices:
            return []
        networks = {team: learner.network for team, learner in self._learners.items()}
        # Copies, which also have no exploration noise.
        players = {
            team: greedy_player(QNetwork(network.architecture, network.rows[indices]), len(indices))
            for team, network in networks.items()
        }
        episodes = self._train.eval_episodes
        figures = score(self._setting, players, len(indices), episodes, PERIODIC_EPISODES)
        return [
            {f"eval_{name}": value for name, value in means(figures, member).items()}
            for member in range(len(indices))
        ]

    def _weights(self, index: int) -> TeamWeights:
        return {team: learner.network.weights(index) for team, learner in self._learners.items()}

    def drop(self, ids: Collection[int]) -> None:
        """Spend nothing more on these members. The others go on as if they had never been there."""
        kept = [index for index, member in enumerate(self.members) if member.id not in ids]
        if not kept:
            self.members = []
        elif len(kept) < len(self.members):
            state = keep_members(self._member_state(), kept)
            slots = self._by_member(np.arange(len(self.members) * self._envs))
            self._games.keep(slots[kept].ravel())
            self._views = self._games.observe()
            self._assemble([self.members[index] for index in kept])
            self._set_member_state(state)

    def close(self) -> None:
        self._games.close()

    def _parts(self) -> dict[str, Any]:
        return {
            "streams": self._streams,
            **{f"{team}/learner": learner for team, learner in self._learners.items()},
            **{f"{team}/tally": tally for team, tally in self._tallies.items()},
        }

    def _member_state(self) -> dict[str, Any]:
        return {name: part.get_state() for name, part in self._parts().items()}

    def _set_member_state(self, state: Mapping[str, Any]) -> None:
        for name, part in self._parts().items():
            part.set_state(state[name])

    def get_state(self) -> dict[str, Any]:
        """Views of live arrays, which hold only until the next step."""
        return {"step": self.step, "games": self._games.get_state(), "parts": self._member_state()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.step = state["step"]
        self._set_member_state(state["parts"])
        lost = self._games.set_state(state["games"])
        self._views = self._games.observe()
        if lost:
            logger.warning(
                "%s did not repeat its episodes from their seeds, so it cannot be restored "
                "exactly. %d of its games go on from a new episode, and results will differ from "
                "an unbroken run's.",
                self._setting.config.env.id,
                len(lost),
            )
            abandoned = self._by_member(np.isin(np.arange(len(self.members) * self._envs), lost))
            for team, learner in self._learners.items():
                learner.forget_episodes(abandoned)
                self._tallies[team].forget_episodes(abandoned)
            self._start_episodes(abandoned)
