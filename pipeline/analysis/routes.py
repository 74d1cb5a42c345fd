"""The greedy route from each room of a maze."""

from contextlib import closing
from typing import Any

import numpy as np
from scipy.sparse.csgraph import shortest_path

from qsweep.envs.vector import SOLO
from qsweep.models.actor import Actor, Network
from qsweep.models.exploration import greedy
from qsweep.pipeline.task.task import Task

ROUTE_COLUMNS = ("seed", "room", "route", "reaches_goal", "shortest")


def greedy_routes(task: Task, network: Network) -> list[dict[str, Any]]:
    """A row for each start room, with the network's greedy route and how good it is."""
    with closing(task.env.make_single()) as environment:
        maze = environment.unwrapped
    encoder = task.spec.teams[SOLO].encoder
    rooms = np.stack([encoder(one_hot) for one_hot in np.eye(len(maze.doors))])
    min_moves = shortest_path(maze.doors, unweighted=True)[:, maze.goal]
    rows = []
    for start in maze.start_rooms:
        route = [start]
        actor = Actor(network, 1)
        situations = set()
        while route[-1] != maze.goal and len(route) <= task.step_cap:
            room = route[-1]
            situation = (room, actor.hidden_state.tobytes())
            if situation in situations:
                break  # The policy would go round this loop for ever.
            situations.add(situation)
            mask = maze.doors[[room]] if network.architecture.task.masked else None
            q_values = actor.step(rooms[[room]])
            actions, _ = greedy(q_values, mask, network.architecture.task.edges)
            actor.record(rooms[[room]], actions)
            choice = int(actions[0])
            route.append(choice if maze.doors[room, choice] else room)
        arrives = route[-1] == maze.goal
        rows.append(
            {
                "room": start,
                "route": " > ".join(map(str, route)),
                "reaches_goal": int(arrives),
                "shortest": int(arrives and len(route) - 1 == min_moves[start]),
            }
        )
    return rows
