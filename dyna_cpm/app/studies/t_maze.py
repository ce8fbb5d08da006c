"""Figures 6 and 11 to 14: the food that causal and non-causal models imagine in the T-maze."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from dyna_cpm.app.config import Request
from dyna_cpm.app.runs.building import build_loop, build_source
from dyna_cpm.app.studies.food import CONTEXT, dream
from dyna_cpm.app.studies.parallel import fitted, run_all
from dyna_cpm.core import trees
from dyna_cpm.core.presets import FRAME_STEPS, Changes
from dyna_cpm.envs.catalog import find_env
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.figures import BLUE, GREEN, GREY, ORANGE, PURPLE, band, panels
from dyna_cpm.reporting.report import Exhibit, publish
from dyna_cpm.reporting.storyboard import frame_grid, save_film
from dyna_cpm.reporting.summary import Summary
from dyna_cpm.rollout.evaluation import play
from dyna_cpm.rollout.imagining import after_context, intents, real_frames, watch

SIZES = {"steps": 300_000, "seeds": 3, "frames": {"steps": FRAME_STEPS}}
PAPER = {
    "env": "t-maze:size=64,food_level=0.5",
    "steps": 20_000_000,
    "seeds": 5,
    "network": {"width": 512, "model_width": 512, "channels": 32},
    "frames": {"steps": 8, "channels": 64, "latents": 4, "points": 12, "tolerance": 1e-3},
    "acting": {"environments": 64, "steps_per_update": 25},
    "replay": {"capacity": 100_000, "windows": 16, "window_length": 100},
    "optimizer": {"learning_rate": 5e-4, "agent_speed": 0.2},
}
MODELS: dict[str, Changes] = {
    "causal": {},
    "non_causal": {"backdoor": "none"},
    "unexplored": {"acting": {"epsilon_end": 0.0}},
}
EPISODES, POINTS = 30, 10


class Run(NamedTuple):
    steps: list[float]
    rates: Float[np.ndarray, "points 2 episodes"]
    """With z sampled, and with z forced."""
    entropy: list[float]
    found: Float[np.ndarray, "episodes"]
    frames: list[Float[np.ndarray, "rollouts T *frame"]]
    """Of one episode: the real ones, and the two kinds of rollout."""


@dataclass(frozen=True)
class FoodRates:
    non_causal: Estimate
    causal: Estimate
    causal_forced: Estimate
    causal_unexplored: Estimate


@dataclass(frozen=True, kw_only=True)
class MazeStudy(Summary):
    seeds: int
    env_steps: int
    food_found: Estimate
    food_rate: FoodRates


def run(request: Request, folder: Path) -> MazeStudy:
    settings = request.over({"env": "t-maze"}, SIZES)
    jobs = list(product(range(settings.seed, settings.seed + settings.seeds), MODELS))
    done = run_all(lambda job: _train(request, settings.env, *job), jobs, "models")
    runs = {name: done[place :: len(MODELS)] for place, name in enumerate(MODELS)}

    def rate(name: str, forced: int = 0, point: int = -1) -> Estimate:
        return _share([one.rates[point, forced] for one in runs[name]])

    rates = FoodRates(rate("non_causal"), rate("causal"), rate("causal", 1), rate("unexplored"))
    found = _share([one.found for one in runs["causal"]])
    summary = MazeStudy(
        folder=folder,
        seeds=settings.seeds,
        env_steps=settings.steps,
        food_found=found,
        food_rate=rates,
    )

    figure, (bars, curves, entropies) = panels(3)
    shown = [rates.non_causal, rates.causal, rates.causal_forced]
    errors = [[x.mean - x.low for x in shown], [x.high - x.mean for x in shown]]
    labels = ["Non-causal", "Causal,\nz sampled", "Causal,\nz forced"]
    bars.bar(labels, [x.mean for x in shown], yerr=errors, color=[ORANGE, BLUE, GREEN])
    styles = ("Causal", BLUE), ("Non-causal", ORANGE), ("Causal, exploration ends", PURPLE)
    for name, (label, color) in zip(MODELS, styles, strict=True):
        steps, entropy = runs[name][0].steps, np.transpose([one.entropy for one in runs[name]])
        band(curves, steps, [rate(name, 0, n) for n in range(len(steps))], color=color, label=label)
        band(entropies, steps, [*map(Estimate.of, entropy)], color=color)
    for axes, title in [(bars, "Rollouts with food"), (curves, "During training, z sampled")]:
        axes.axhline(0.5, color=GREY, linestyle="--", linewidth=1)
        axes.set(title=title, ylim=(0, 1.05))
    curves.legend(frameon=False, fontsize="small", loc="lower right")
    entropies.set(title="Entropy of the chosen actions", ylim=(0, None))

    real, sampled, forced = runs["causal"][0].frames
    rows = {"Real": real, "Non-causal": runs["non_causal"][0].frames[1]}
    rows |= {"Causal, z sampled": sampled, "Causal, z forced": forced}
    save_film(folder / "rollouts.gif", rows)
    exhibits = [
        Exhibit("food", figure, "Figures 6b and 11, with 95% intervals. The truth is one half."),
        Exhibit("rollouts", frame_grid(rows, CONTEXT), "Figures 12 to 14: the actions are forced."),
    ]
    publish(summary, "What the models imagine", exhibits)
    return summary


def _train(request: Request, env_name: str, seed: int, name: str) -> Run:
    entry = find_env(env_name)
    experiment = request.resolve(entry, SIZES, MODELS[name])
    experiment = experiment.model_copy(update={"seed": seed, "seeds": 1})
    maze = find_env(f"t-maze:size={entry.spec.observation_shape[0]}").build()
    source, steps, rates, entropy = build_source(entry.build(), None, experiment), [], [], []
    for agents, metrics in fitted(build_loop(source, experiment), POINTS):
        agent, length = trees.select(agents, 0), CONTEXT + experiment.simulation.model_depth
        footage, progress = (
            watch(maze, agent, EPISODES, length, seed),
            metrics["updates"][0] / experiment.updates,
        )
        dreams = [
            dream(agent, footage, kind, seed) for kind in ("forced-actions", "forced-actions-and-z")
        ]
        epsilon = float(source.behavior.epsilon(progress))
        chances = (1 - epsilon) * np.asarray(intents(agent, footage.percepts)) + epsilon / 3
        steps.append(float(metrics["env_steps"][0]))
        rates.append([one.food_rate for one in dreams])
        entropy.append(float(scipy.special.entr(chances).sum(-1)[footage.running].mean()))
        if progress == 1:
            real = real_frames(agent, footage)[0, : footage.running[0].sum()]
            drawn = [one.frames[0, :, : len(real) - CONTEXT] for one in dreams]
            frames = [real[None], *(after_context(real, x, "forced-actions") for x in drawn)]
            found = play(maze, agents, experiment.discount, seed, 1024).score[0]
            return Run(steps, np.array(rates), entropy, found, frames)
    raise AssertionError


def _share(by_seed: list[Float[np.ndarray, "episodes"]]) -> Estimate:
    """Over seeds, or the episodes of one. With no episode to judge, it may be anything."""
    known = [x[~np.isnan(x)] for x in by_seed if not np.isnan(x).all()]
    if not known:
        return Estimate(0.0, 0.0, 1.0)
    found = Estimate.of(known[0] if len(known) == 1 else np.array([x.mean() for x in known]))
    return Estimate(found.mean, max(found.low, 0.0), min(found.high, 1.0))
