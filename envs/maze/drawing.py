"""Images of the room maze."""

import numpy as np

from qsweep.envs.canvas import BLACK, BLUE, WHITE, blank, pygame, to_array, write

WIDTH, HEIGHT = 560, 400
GOAL_GREEN = (170, 230, 170)
DOOR_BROWN = (190, 140, 80)
SIX_ROOM_PLAN = np.array([(0, 1), (2, 0), (0, 0), (1, 0), (1, 1), (2, 1)])
"""Each room's (column, row) in a floor plan where the six-room maze's doors join neighbours."""


def draw_maze(doors: np.ndarray, goal: int, agent_room: int) -> np.ndarray:
    """An RGB image of the maze with the agent in it.

    Args:
        doors: [room, target] bool: a door leads from the room to the target.
    """
    surface = blank(WIDTH, HEIGHT)
    centres, side = _layout(doors)
    for room, target in np.argwhere(doors):
        if room != target:
            one_way = not doors[target, room]
            _draw_door(surface, centres[room], centres[target], side, one_way)
    for room, (x, y) in enumerate(centres):
        walls = pygame.Rect(x - side / 2, y - side / 2, side, side)
        pygame.draw.rect(surface, GOAL_GREEN if room == goal else WHITE, walls)
        pygame.draw.rect(surface, BLACK, walls, max(1, round(side / 40)))
        label = f"{room} goal" if room == goal else str(room)
        write(surface, label, (x, y - 0.3 * side), 0.3 * side, BLACK)
    x, y = centres[agent_room]
    pygame.draw.circle(surface, BLUE, (x, y + 0.12 * side), max(2, 0.22 * side))
    return to_array(surface)


def _layout(doors: np.ndarray) -> tuple[np.ndarray, float]:
    """Each room's centre, and the side of a room, in pixels."""
    middle = np.array([WIDTH, HEIGHT]) / 2
    rooms = len(doors)
    if rooms == len(SIX_ROOM_PLAN):
        distances = np.abs(SIX_ROOM_PLAN[:, None] - SIX_ROOM_PLAN).sum(axis=2)
        if (distances[doors] <= 1).all():
            return middle + (SIX_ROOM_PLAN - (1, 0.5)) * 180, 140
    # On a ring no door passes through the middle of a third room.
    radius = 0.38 * HEIGHT
    angles = 2 * np.pi * np.arange(rooms) / rooms
    ring = np.stack([np.sin(angles), -np.cos(angles)], axis=1)
    return middle + radius * ring, min(80, radius * np.sin(np.pi / rooms))


def _draw_door(
    surface: pygame.Surface, start: np.ndarray, end: np.ndarray, side: float, one_way: bool
) -> None:
    along = (end - start) / np.linalg.norm(end - start)
    across = np.array([-along[1], along[0]]) * max(0.5, side / (30 if one_way else 12))
    corners = np.array([start + across, end + across, end - across, start - across])
    pygame.draw.polygon(surface, DOOR_BROWN, corners.tolist())
    if one_way:
        tip = end - along * side / 2 / np.abs(along).max()
        base = tip - along * side / 4
        head = np.array([tip, base + 5 * across, base - 5 * across])
        pygame.draw.polygon(surface, DOOR_BROWN, head.tolist())
