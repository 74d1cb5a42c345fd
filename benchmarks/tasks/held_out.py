"""Tasks of other kinds, which test the defaults. Nothing may ever be tuned on them."""

import math

from benchmarks.tasks.tabular import TabularTask, poisson


class SeatPricing(TabularTask):
    """Price a flight's 30 seats on each of 25 days. Late buyers pay more."""

    starts, actions, horizon = [(30, 25)], 8, 25

    @staticmethod
    def observe(state):
        seats, days_left = state
        return [seats, 24 * days_left]

    @staticmethod
    def outcomes(state, action):
        seats, days_left = state
        fare, willing = 49 + 60 * action, 70 + 330 / math.sqrt(days_left) * (days_left <= 6)
        for buyers, probability in poisson(7 * math.exp(-fare / willing), 10):
            sold = min(buyers, seats)
            is_over = days_left == 1 or sold == seats
            yield probability, None if is_over else (seats - sold, days_left - 1), fare * sold


class Thermostat(TabularTask):
    """Heat an office for three days. It reads kelvin and pascals, and every reward is a cost."""

    starts, actions, horizon = [(level, 0) for level in range(8, 14)], 3, 72

    @staticmethod
    def observe(state):
        level, hour = state
        return [285.15 + 0.5 * level, 3600 * hour, 101_325]

    @staticmethod
    def outcomes(state, action):
        level, hour = state
        tariff = 0.0004 if 7 <= hour < 21 else 0.00015
        discomfort = 0.0002 * (level - 18) ** 2 * (8 <= hour < 18)
        for loss, probability in ((0, 0.2), (1, 0.6), (2, 0.2)):
            after = min(max(level + 2 * action - loss - (level > 14), 0), 24)
            yield probability, (after, (hour + 1) % 24), -tariff * 3 * action - discomfort


class Fishery(TabularTask):
    """Set a yearly quota. A large catch pays at once, and a small stock collapses for good."""

    starts, actions, horizon = [(stock,) for stock in range(12, 40, 3)], 7, 80

    @staticmethod
    def observe(state):
        return [25_000 * state[0]]

    @staticmethod
    def outcomes(state, action):
        catch = min(2 * action, state[0])
        left = state[0] - catch
        for luck, probability in ((0.2, 0.25), (1, 0.5), (1.8, 0.25)):
            after = min(round(left + luck * 0.35 * left * (1 - left / 60)), 60)
            yield probability, (after,) if after >= 6 else None, 3e7 * catch - 1e7 * (action > 0)


class HouseSale(TabularTask):
    """Accept this week's offer, or pay to wait. One reward dwarfs the rest."""

    starts, actions, horizon = [(offer, 20) for offer in range(8)], 2, 20

    @staticmethod
    def observe(state):
        offer, weeks_left = state
        return [300_000 + 10_000 * offer, weeks_left]

    @staticmethod
    def outcomes(state, action):
        offer, weeks_left = state
        if action or weeks_left == 1:
            yield 1.0, None, 10_000 * offer
        else:
            for following, probability in poisson(4, 14):
                yield probability, (following, weeks_left - 1), -800


class Dispatch(TabularTask):
    """Send each job to a fast server, a slow one, or away. Waiting costs microdollars."""

    starts, actions, horizon = [(0, 0)], 3, 200

    @staticmethod
    def observe(state):
        return [4096 * queue for queue in state]

    @staticmethod
    def outcomes(state, action):
        fast, slow = (queue + (action == server) for server, queue in enumerate(state))
        cost = 1e-6 * (fast + slow + 14 * (action == 2 or max(fast, slow) > 12))
        for fast_done, first in ((0, 0.4), (1, 0.6)):
            for slow_done, second in ((0, 0.7), (1, 0.3)):
                after = (max(min(fast, 12) - fast_done, 0), max(min(slow, 12) - slow_done, 0))
                yield first * second, after, -cost


class Mine(TabularTask):
    """Mine the present seam, dig deeper or pump. Each seam pays ten times the last, but floods."""

    starts, actions, horizon = [(0, 0)], 3, 120

    @staticmethod
    def observe(state):
        depth, water = state
        return [15 * depth, 2000 * water]

    @staticmethod
    def outcomes(state, action):
        depth, water = state
        seam, is_wet = 10 ** (depth // 6), depth >= 12
        if action == 2:
            yield 1.0, (depth, max(water - 3, 0)), -1
            return
        deeper = min(depth + action, 18)
        for rise, probability in ((0, 0.5), (int(is_wet), 0.5)):
            flooded = water + rise > 5
            yield probability, (0, 0) if flooded else (deeper, water + rise), -2 if action else seam
