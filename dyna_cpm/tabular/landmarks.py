"""The landmarks task: walk to the goal by options that each head straight for a landmark.

The paper gives the layout only as a figure. This one reproduces its step counts.
"""

import numpy as np
import scipy
from jaxtyping import Float

LANDMARKS = np.array([[0, 0], [1, 0], [1, 1], [2, 1], [2, 2], [3, 2], [3, 3]], float)
"""From the start to the goal."""
RADIUS, STEP = 1.2, 0.01


def walk(interrupts: bool) -> Float[np.ndarray, "steps+1 2"]:
    """The path of the best plan over options; with `interrupts`, choosing afresh at every step."""
    remaining = scipy.sparse.csgraph.shortest_path(_steps(LANDMARKS[:, None]))[:, -1]
    path, target = [LANDMARKS[0]], LANDMARKS[0]
    while (path[-1] != LANDMARKS[-1]).any():
        here = path[-1]
        if interrupts or (here == target).all():
            steps = _steps(here)
            target = LANDMARKS[np.where(steps > 0, steps + remaining, np.inf).argmin()]
        distance = np.linalg.norm(target - here)
        path.append(target if distance < STEP + 1e-9 else here + STEP * (target - here) / distance)
    return np.array(path)


def _steps(places: Float[np.ndarray, "*batch 2"]) -> Float[np.ndarray, "*batch landmarks"]:
    """How long each option takes; infinite where it cannot start."""
    distance = np.linalg.norm(LANDMARKS - places, axis=-1)
    return np.where(distance <= RADIUS, distance / STEP, np.inf)
