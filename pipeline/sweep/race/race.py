"""The race, which climbs from the starting params and gives more seeds only to the best points.

It first tries the user's guesses, screens bold changes in short runs, and follows the diagnosis's
advice. Then a model of all runs picks each next run, for its expected gain and its cost. Once
nothing is left to gain, it confirms the winner and looks for the cheapest params that are as good.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

from qsweep.errors import QsweepError, without_local_paths
from qsweep.pipeline.config.schema import Config
from qsweep.pipeline.sweep.points import OWN_TASK, STEPS, Point, Points, changes
from qsweep.pipeline.sweep.race.moves import SHORT_RUN, Moves
from qsweep.pipeline.sweep.race.ratings import Ratings
from qsweep.pipeline.sweep.race.standings import Standings
from qsweep.pipeline.sweep.race.surrogate import Embedding
from qsweep.pipeline.sweep.strategy import Progress, Proposal, Strategy, race_length
from qsweep.pipeline.sweep.trial_runner import TrialRunner
from qsweep.pipeline.sweep.trials import EarlierSweep, Trial, total_cost

SMALL_SPACE = 512
"""The most points of a space that are all candidates at once."""
LEADERS = 3
"""How many of the best points the candidates lie near."""
DONORS = 12
"""How many of the best points have their changes added to the best one, as candidates."""
MIN_TRIALS = 5
"""The number of trials that the model needs. Until then, candidates are taken at random."""
MAX_GROWTH = 4.0
"""How many times the leader's cost a new point may have."""
DEAR = 1.5
"""The multiple of the leader's cost from which a run is a bet that more compute will pay."""
COST_AVERSION = 0.5
"""The power of its cost by which a run's expected gain is divided."""
CHEAPEST_LOOK = 0.2
"""The least that a short run may cost. Shorter ones would say too little."""
COST_FOR_A_SEED = 6
"""The runs of its own cost that a leader must outlast to get each further seed."""
MAX_ADVICE = 3
"""How many of the diagnosis's findings are tried."""


class Race(Strategy):
    """The default strategy. Each of its proposals is one run of one seed.

    Args:
        earlier: The sweeps whose runs count as evidence.
        candidates: The only points to propose besides the start, as for a table of recorded runs.
    """

    def __init__(
        self,
        config: Config,
        trial_runner: TrialRunner,
        earlier: Sequence[EarlierSweep] = (),
        candidates: Sequence[Point] = (),
    ) -> None:
        search = config.sweep
        self._config = config
        self._trial_runner = trial_runner
        self._earlier = earlier
        self._points = points = Points(config)
        self._moves = Moves(points)
        self._embedding = Embedding(self._moves.space)
        self._libraries = ThreadpoolController()
        self._all_points = list(candidates)
        if not candidates and points.is_finite and not points.grid_exceeds(SMALL_SPACE):
            self._all_points = list(points.grid())
        self._ratings: Ratings | None = None
        self.max_cost = search.cost_limit
        self.max_proposals = race_length(search)

    def ask(self, progress: Progress) -> Proposal | None:
        # BLAS's idle threads would spin on the cores that the workers need.
        with self._libraries.limit(limits=1):
            point = self._opening(progress)
            if point is None:
                point = self._by_results(progress)
        if point is None:
            return None
        given = progress.seeds_given(point)
        return Proposal(point, self._config.sweep.seeds[given : given + 1])

    def _opening(self, progress: Progress) -> Point | None:
        """The next of the points that are tried before the model has a say, if any is left."""
        start = self._points.start()
        for point in self._first_points:
            if progress.is_new(point):
                return point
            # A second seed shows how large the noise is.
            if point == start and progress.seeds_given(start) == 1 and progress.can_train(start):
                return start
        return next(filter(progress.is_new, self._advised), None) if progress.has_results else None

    def _by_results(self, progress: Progress) -> Point | None:
        """The point that the results so far call for, or None if it is better to wait for more."""
        if not progress.has_results or self._has_enough_under_way(progress):
            return None
        standings = self._standings(progress.trials)
        self.has_converged = standings.has_converged
        if self.has_converged:
            return self._closing(progress, standings)
        if standings.has_no_clue and (point := next(filter(progress.is_new, self._longer), None)):
            return point
        leader = standings.leader.point
        # A limit may end the search at any time, and a winner should not rest on one seed.
        is_due = standings.cost_since_leader >= COST_FOR_A_SEED * progress.seeds_given(leader)
        if is_due and progress.can_train(leader):
            return leader
        point = self._climbing(progress, standings)
        # In a range, the strides have run out and the points have not.
        self.has_converged = point is None and not self._all_points
        return point

    def _has_enough_under_way(self, progress: Progress) -> bool:
        """Whether so much compute is under way that more should follow its results."""
        costs = [self._trial_runner.cost(proposal.point) for proposal in progress.under_way]
        spent = total_cost(progress.trials)
        return len(costs) > 1 and sum(costs) >= max(self._config.sweep.generation_size, spent / 4)

    @cached_property
    def _longer(self) -> list[Point]:
        """The screening at greater lengths, for a task on which no run has found anything."""
        return self._moves.screening(1) + self._moves.screening(MAX_GROWTH)

    @cached_property
    def _first_points(self) -> list[Point]:
        """The start, the guesses, each earlier sweep's winner, and the screening that is new."""
        first = [self._points.start(), *self._points.guesses()]
        first += [self._moves.inside(sweep.winner) for sweep in self._earlier]
        same_task = [sweep for sweep in self._earlier if sweep.is_same_task]
        known = [trial.point for sweep in same_task for trial in sweep.trials]
        return first + [point for point in self._moves.screening() if point not in known]

    @cached_property
    def _advised(self) -> list[Point]:
        """The start with what its diagnosis advises, as far as the space allows."""
        if self._config.sweep.tasks:
            return []
        seeds = self._config.sweep.seeds[:1]
        findings = self._trial_runner.findings(self._points.start(), OWN_TASK, seeds)
        advice = [each.to_try for each in findings if each.to_try.keys() & self._moves.space]
        return [self._moves.inside(to_try) for to_try in advice[:MAX_ADVICE]]

    def _climbing(self, progress: Progress, standings: Standings) -> Point | None:
        """The run with the largest expected gain for its cost."""
        random = np.random.default_rng([self._config.sweep.sampler_seed, progress.proposals])
        candidates = list(filter(progress.can_train, self._candidates(standings, random)))
        if not candidates:
            return None
        if len(standings.best_first) < MIN_TRIALS and not self._earlier:
            gains = random.random(len(candidates))
        else:
            # A point that has failed leaves nothing to learn there, as one under way does.
            failed = [trial.point for trial in progress.trials if trial.failure]
            under_way = [proposal.point for proposal in progress.under_way]
            ratings = standings.ratings
            # Earlier sweeps say where to look, but only its own runs may rank a sweep's trials.
            if self._earlier:
                ratings = Ratings(self._config, self._embedding, ratings.trials, self._earlier)
            gains = ratings.expected_gains(candidates, under_way + failed)
        chosen = self._worthiest(candidates, gains, progress, standings.leader)
        if chosen is None or not standings.lead:
            return chosen
        return self._first_look(chosen, progress, standings.leader)

    def _worthiest(
        self, candidates: Sequence[Point], gains: np.ndarray, progress: Progress, leader: Trial
    ) -> Point | None:
        """The candidate whose gain is largest for its cost, of those that are not too dear."""
        usual_cost = max(leader.cost or 1, 1)
        # Only one bet on more compute is open at a time, so that the next can follow its outcome.
        costs = (self._trial_runner.cost(proposal.point) for proposal in progress.under_way)
        max_cost = usual_cost * (DEAR if max(costs, default=0) > DEAR * usual_cost else MAX_GROWTH)
        chosen = None
        best_worth = -1.0
        too_dear = []
        # A cost takes long to work out, and it can only lower a point's worth.
        for index in np.argsort(-gains, kind="stable"):
            if gains[index] <= best_worth:
                break
            cost = self._cost(candidates[index], progress)
            worth = gains[index] / max(cost / usual_cost, 1) ** COST_AVERSION
            if cost > max_cost:
                too_dear.append((cost, index))
            elif worth > best_worth:
                chosen = candidates[index]
                best_worth = worth
        if chosen is None and not progress.under_way:
            cost, index = min(too_dear)
            return candidates[index] if math.isfinite(cost) else None
        return chosen

    def _first_look(self, point: Point, progress: Progress, leader: Trial) -> Point:
        """A short run of a new change, which the model learns from, or else the point itself."""
        is_change = progress.is_new(point) and changes(point, leader.point).keys() - {STEPS}
        short = self._moves.with_steps(point, SHORT_RUN)
        if is_change and progress.is_new(short):
            cost = self._cost(short, progress)
            if CHEAPEST_LOOK <= cost < math.inf:
                return short
        return point

    def _cost(self, point: Point, progress: Progress) -> float:
        """A point's cost, which is infinite if it is refused for a reason that has been told.

        Any other point that cannot be trained costs nothing, so that the user learns of it.
        """
        try:
            reason = without_local_paths(self._trial_runner.refusal(point))
            if not reason:
                return self._trial_runner.cost(point)
        except QsweepError:
            return 0
        return math.inf if any(reason == trial.refusal for trial in progress.trials) else 0

    def _candidates(self, standings: Standings, random: np.random.Generator) -> list[Point]:
        if self._all_points:
            return self._all_points
        tried = [trial.point for trial in standings.best_first]
        donors = [*tried[:DONORS], *(sweep.winner for sweep in self._earlier)]
        return [*tried, *self._moves.near(tried[:LEADERS], donors, random)]

    def _closing(self, progress: Progress, standings: Standings) -> Point | None:
        """The next run that confirms the leader, or cheaper params that are as good."""
        leader = standings.leader
        for trial in (leader, progress.trials[0]):
            if progress.can_train(trial.point) and standings.is_as_good(trial):
                return trial.point
        # The cheapest may still fall short on a seed that it has not had.
        cheapest = standings.cheapest()
        if progress.can_train(cheapest.point):
            return cheapest.point
        halved = self._moves.with_steps(cheapest.point, 1 / 2)
        return halved if progress.is_new(halved) and not progress.under_way else None

    def _standings(self, trials: Sequence[Trial]) -> Standings:
        trained = [trial for trial in trials if trial.seeds]
        if self._ratings is None or self._ratings.trials != trained:
            self._ratings = Ratings(self._config, self._embedding, trained)
        return Standings(self._ratings, self._trial_runner.floor, self._config.sweep.sign)

    def estimates(self, trials: Sequence[Trial]) -> dict[int, float]:
        with self._libraries.limit(limits=1):
            return self._standings(trials).estimates
