"""The greedy route from each room of a maze."""

from contextlib import closing
from typing import Any

import numpy as np
from scipy.sparse.csgraph import shortest_path

from qsweep.envs.vector import SOLO
from qsweep.models.dqn import DQN
from qsweep.models.exploration import greedy
from qsweep.pipeline.training.task import Task

ROUTE_COLUMNS = ("seed", "room", "route", "reaches_goal", "shortest")


def greedy_routes(task: Task, network: DQN) -> list[dict[str, Any]]:
    with closing(task.env.make_single()) as environment:
        maze = environment.unwrapped
    encoder = task.spec.teams[SOLO].encoder
    rooms = np.stack([encoder(one_hot) for one_hot in np.eye(len(maze.doors))])
    mask = maze.doors if network.architecture.task.masked else None
    choice = greedy(network.q_values(rooms), mask)[0].tolist()
    fewest_moves = shortest_path(maze.doors, unweighted=True)[:, maze.goal]
    rows = []
    for start in maze.start_rooms:
        route = [start]
        while route[-1] != maze.goal and route[-1] not in route[:-1]:
            room = route[-1]
            route.append(choice[room] if maze.doors[room, choice[room]] else room)
        arrives = route[-1] == maze.goal
        rows.append(
            {
                "room": start,
                "route": " > ".join(map(str, route)),
                "reaches_goal": int(arrives),
                "shortest": int(arrives and len(route) - 1 == fewest_moves[start]),
            }
        )
    return rows
