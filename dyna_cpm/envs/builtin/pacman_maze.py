"""MiniPacman's maze, as tables over its open cells. Headings are 0 right, 1 up, 2 left, 3 down."""

import numpy as np

_DRAWING = """
###################
#...#.........#...#
#.#.#.#######.#.#.#
#.................#
#.#.#.#######.#.#.#
#.#.............#.#
#.####.#####.####.#
#......#####......#
#.####.#####.####.#
#.#.............#.#
#.#.#.#######.#.#.#
#.................#
#.#.#.#######.#.#.#
#...#.........#...#
###################
"""

WALLS = np.array([[mark == "#" for mark in row] for row in _DRAWING.split()])
HEADINGS = np.array([(0, 1), (-1, 0), (0, -1), (1, 0)], np.int32)
PLACES = np.argwhere(~WALLS).astype(np.int32)
"""The row and column of each open cell."""
CELLS = len(PLACES)

CELL_AT = np.full(WALLS.shape, -1, np.int32)
CELL_AT[~WALLS] = np.arange(CELLS)

_AHEAD = PLACES[:, None] + HEADINGS
PIXEL_AHEAD = _AHEAD[..., 0] * WALLS.shape[1] + _AHEAD[..., 1]
"""By cell and heading: the next pixel of the flattened frame, which may be a wall."""
EXITS = ~WALLS.flat[PIXEL_AHEAD]
NEIGHBOURS = np.where(EXITS, CELL_AT.flat[PIXEL_AHEAD], np.arange(CELLS, dtype=np.int32)[:, None])
"""By cell and heading: where a move leads. A move into a wall stays."""

_OFFSETS = PLACES[None] - PLACES[:, None]
_NEAR = ((_OFFSETS >= -5) & (_OFFSETS <= 4)).all(-1)
FAR_CELLS = np.argsort(_NEAR, axis=1, kind="stable").astype(np.int32)
"""By Pac-Man's cell: the cells where a ghost may start come first, FAR_COUNTS of them."""
FAR_COUNTS = (~_NEAR).sum(1, dtype=np.int32)
