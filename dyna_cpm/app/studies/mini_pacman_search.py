"""Figures 5b and 5c: search in models that all learn from one pretrained policy's experience.

As in MuZero, a model's policy imitates the behavior and its critic values it. So the policy alone
is no better than the pretrained one, and any gain is the search's.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float

from dyna_cpm.agent.planner import Search, Searching
from dyna_cpm.agent.policy import AgentPolicy
from dyna_cpm.app.config import Request
from dyna_cpm.app.runs.building import build_loop, build_source
from dyna_cpm.app.runs.plan import FixedBehavior
from dyna_cpm.app.runs.warm_start import starting_from
from dyna_cpm.app.studies.learners import LEARNERS
from dyna_cpm.app.studies.parallel import check_not_stopped, fitted, run_all
from dyna_cpm.core import trees
from dyna_cpm.core.presets import IMITATION, PLAIN_AGENT, merge
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.envs.entry import EnvEntry
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.figures import GREY, LEARNER_STYLE, panels
from dyna_cpm.reporting.report import Exhibit, publish
from dyna_cpm.reporting.summary import DETAIL, Summary
from dyna_cpm.rollout.evaluation import play

SIZES = {
    "steps": 700_000,
    "seeds": 8,
    "discount": 0.95,
    "behavior": "pretrained",
    "epsilon": 0.25,
    "network": {"relative_values": True},
    "simulation": {"depth": 1, "overshoot": 4},
    **IMITATION,
}
PAPER = {
    "steps": 20_000_000,
    "discount": 0.995,
    "epsilon": 0.01,
    "replay": {"capacity": 500_000, "windows": 48, "window_length": 10},
    "simulation": {"overshoot": 5},
    "optimizer": {"learning_rate": 3e-4},
}
PRETRAINING_SHARE, EPISODES = 0.4, 256
PLAYERS = {
    "policy": ("No search", None, None),
    "expectimax_1": ("Expectimax,\ndepth 1", "expectimax", 1),
    "expectimax_3": ("Expectimax,\ndepth 3", "expectimax", 3),
    "mcts": ("MCTS", "mcts", None),
}


@dataclass(frozen=True)
class Played:
    causal: Estimate
    non_causal: Estimate
    lead_of_causal: Estimate
    causal_value_error: Estimate
    non_causal_value_error: Estimate
    scores: list[list[float]] = field(metadata=DETAIL)
    """Each seed's, in the causal model and in the non-causal one."""


@dataclass(frozen=True, kw_only=True)
class PacmanSearchStudy(Summary):
    seeds: int
    env_steps: int
    pretrained: Estimate
    players: dict[str, Played]


def _mini_pacman() -> EnvEntry:
    plain = merge(PLAIN_AGENT, {"acting": {"environments": 50}})
    return replace(find_env("mini-pacman"), defaults=plain)


def run(request: Request, folder: Path) -> PacmanSearchStudy:
    entry = _mini_pacman()
    settings = request.resolve(entry, SIZES)
    changes = {"steps": max(1, round(PRETRAINING_SHARE * settings.steps)), "preset": "one-step"}
    own = Request.read(
        changes, backdoor="none", seed=settings.seed, discount=settings.discount
    ).resolve(entry)
    own = own.model_copy(update={"network": settings.network})
    loop = build_loop(build_source(env := entry.build(), None, own), own)
    ((pretrained, _),) = run_all(lambda loop: [*fitted(loop)][-1], [loop], "pretraining")
    baseline = Estimate.of(play(env, pretrained, own.discount, own.seed, 8 * EPISODES).score[0])
    both = run_all(
        partial(_learn_and_play, request, pretrained), ["causal", "non_causal"], "models"
    )

    players = {}
    for name, (scores, errors) in zip(PLAYERS, np.stack(both, axis=2), strict=True):
        columns = *scores, scores[0] - scores[1], *errors
        players[name] = Played(*map(Estimate.of, columns), scores=scores.tolist())
    figure, (axes,) = panels(1)
    for shift, model in [(-0.2, "causal"), (0.2, "non_causal")]:
        points: list[Estimate] = [getattr(played, model) for played in players.values()]
        means, errors = [x.mean for x in points], [x.high - x.mean for x in points]
        label, color = LEARNER_STYLE[model]
        axes.bar(np.arange(len(points)) + shift, means, 0.4, yerr=errors, color=color, label=label)
    axes.axhline(baseline.mean, color=GREY, linestyle="--", linewidth=1, label="Pretrained policy")
    axes.set_xticks(range(len(PLAYERS)), [label for label, *_ in PLAYERS.values()])
    axes.set(ylabel="Score", title="MiniPacman")
    axes.legend(frameon=False, loc="upper left")
    summary = PacmanSearchStudy(
        folder=folder,
        seeds=settings.seeds,
        env_steps=settings.steps,
        pretrained=baseline,
        players=players,
    )
    caption = f"Means of {settings.seeds} seeds of {EPISODES} episodes, with 95% intervals."
    publish(summary, "Search on MiniPacman", [Exhibit("mini-pacman-search", figure, caption)])
    return summary


def _learn_and_play(
    request: Request, pretrained: AgentPolicy, name: str
) -> Float[np.ndarray, "players 2 seeds"]:
    """Scores, and errors of the predicted value."""
    entry = _mini_pacman()
    experiment, env = request.resolve(entry, SIZES, LEARNERS[name]), entry.build()
    epsilon = experiment.epsilon or 0.0
    behavior = FixedBehavior(trees.select(pretrained, 0), epsilon)
    loop, rows = build_loop(build_source(env, behavior, experiment), experiment), []
    ((agents, _),) = fitted(loop, state=starting_from(loop, pretrained.weights, experiment.seeds))
    for _, planner, depth in PLAYERS.values():
        check_not_stopped()
        asked = experiment.model_copy(update={"planner": planner, "depth": depth})
        search = Search.of(agents.architecture, asked, epsilon, asked.seeds) if planner else None
        playing = Searching(agents, search) if search else agents
        played = play(env, playing, experiment.discount, experiment.seed, EPISODES)
        rows.append([played.score.mean(1), (played.predicted - played.returns).mean((1, 2))])
    return np.array(rows)
