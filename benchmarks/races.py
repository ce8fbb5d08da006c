"""Wall time from the start of a process to a fixed score, against rejax's PQN and PPO."""

from argparse import Namespace
from collections.abc import Iterator

from processes import answer

TARGETS = {"gymnax:CartPole-v1": 475, "minatar:breakout": 13.5, "minatar:space_invaders": 52.2}
PATIENCE = 3
"""A peer is stopped after this many times our time, which then bounds the ratio from below."""


def measure(options: Namespace, seeds: int = 1) -> Iterator[dict]:
    for env in filter(options.wanted, TARGETS):
        course = env, seeds, TARGETS[env]
        ours = answer(options.jax_peers, "race_runner.py", "dyna-cpm", *course, "inf")
        best, peers = PATIENCE * ours["seconds"], {}
        for peer in ("pqn", "ppo"):
            peers[peer] = answer(options.jax_peers, "race_runner.py", peer, *course, best)
            best = min(best, peers[peer]["seconds"])
        fastest = min(peers, key=lambda x: (not peers[x]["reached"], peers[x]["seconds"]))
        yield {
            "name": f"{env} to {TARGETS[env]}, {seeds} seeds",
            "peer": f"rejax {fastest.upper()}",
            "ratio": best / ours["seconds"] if ours["reached"] else 0.0,
            "is_lower_bound": not peers[fastest]["reached"],
            "dyna_cpm": ours,
            **peers,
        }
