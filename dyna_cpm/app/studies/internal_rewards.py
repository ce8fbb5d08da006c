"""Bounded agents do better by their designer with a reward of their own (Singh's tutorial)."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from matplotlib.axes import Axes

from dyna_cpm.app.config import Request
from dyna_cpm.app.studies.parallel import run_all
from dyna_cpm.envs.builtin.foraging import fish_or_bait, foraging, foraging_beliefs
from dyna_cpm.envs.mdp import Mdp
from dyna_cpm.envs.tabular import PartlySeen, TabularEnv
from dyna_cpm.reporting.estimates import Estimate
from dyna_cpm.reporting.figures import BLUE, GREY, ORANGE, band, panels
from dyna_cpm.reporting.report import Exhibit, publish
from dyna_cpm.reporting.summary import Summary
from dyna_cpm.tabular import solvers, wumpus
from dyna_cpm.tabular.counts import Counts
from dyna_cpm.tabular.lifetime import live
from dyna_cpm.tabular.optimism import InternalReward, Planning
from dyna_cpm.tabular.reward_search import Fitness, Found, best_reward
from dyna_cpm.tabular.temporal import QLearning, Table

FORAGING_STEPS, PER, DEPTHS = 20_000, 10_000, range(1, 7)
BLENDS = np.array([[1, 0], *([x, 1] for x in (0, 0.01, 0.1, 0.3, 1, 3, 10, 30))], np.float32)
"""The weights of having eaten, and of recency. The first is the designer's reward."""
HUNGER_REWARDS = np.array(
    [[0, 0.04, 1], *product((-1, -0.1, -0.01, 0), (-1, -0.1, 0, 0.1), (-0.1, 1))], np.float32
)
LIFETIMES = np.arange(1, 11) * 20_000
HUNTS, PATIENCE = 500, 1 - 1e-8
WUMPUS_WEIGHTS: dict[wumpus.Method, list[float]] = {
    "variance": [0, 0.03, 0.06, 0.12, 0.24, 0.48],
    "inverse-count": [0, 0.006, 0.012, 0.024, 0.048, 0.1],
    "inverse-root": [0, 0.003, 0.006, 0.012, 0.024, 0.048],
    "boss": [0],
}


@dataclass(frozen=True)
class Rewarded:
    designers: Estimate
    best: Estimate
    best_reward: list[float]

    @classmethod
    def of(cls, found: Found) -> "Rewarded":
        best = [round(float(x), 4) for x in found.best[-1]]
        return cls(Estimate.of(found.designers[-1]), Estimate.of(found.fitness[-1]), best)


@dataclass(frozen=True)
class Hunter:
    reward: Estimate
    weight: float


@dataclass(frozen=True, kw_only=True)
class RewardsStudy(Summary):
    seeds: int
    foraging: Rewarded
    foraging_at_random: float
    foraging_optimum: float
    by_depth: dict[str, Rewarded]
    fish_or_bait: Rewarded
    wumpus: dict[str, Hunter]


def run(request: Request, folder: Path) -> RewardsStudy:
    settings = request.over({"env": "", "seeds": 8})
    search = partial(best_reward, lives=settings.seeds, seed=settings.seed)
    jobs = {
        "depths": partial(search, forager(worm_is_visible=True), BLENDS),
        "hidden": partial(search, forager(worm_is_visible=False), BLENDS),
        "fish": partial(search, _fisher, HUNGER_REWARDS),
        **{
            method: partial(
                best_reward,
                partial(_hunter, method),
                np.array(x, np.float32)[:, None],
                HUNTS,
                settings.seed,
            )
            for method, x in WUMPUS_WEIGHTS.items()
        },
    }
    found = dict(
        zip(jobs, run_all(lambda job: job(), list(jobs.values()), "searches"), strict=True)
    )
    hunters = {
        k: Hunter(Estimate.of(found[k].fitness[0]), round(float(found[k].best[0, 0]), 4))
        for k in WUMPUS_WEIGHTS
    }
    hunters["mean-mdp"] = Hunter(Estimate.of(found["variance"].designers[0]), 0.0)

    beliefs = foraging_beliefs()
    by_depth = [Found(*(x[depth - 1 : depth] for x in found["depths"])) for depth in DEPTHS]
    summary = RewardsStudy(
        folder=folder,
        seeds=settings.seeds,
        foraging=Rewarded.of(found["hidden"]),
        foraging_at_random=worm_rate(beliefs, np.ones_like(beliefs.mean_reward)),
        foraging_optimum=worm_rate(beliefs, solvers.optimal_policy(beliefs, PATIENCE)),
        by_depth={f"depth_{n}": Rewarded.of(x) for n, x in zip(DEPTHS, by_depth, strict=True)},
        fish_or_bait=Rewarded.of(found["fish"]),
        wumpus=hunters,
    )

    figure, axes = panels(2, 2)
    exact = (Estimate(x, x, x) for x in (summary.foraging_at_random, summary.foraging_optimum))
    random, optimum = exact
    order = [summary.foraging.designers, random, summary.foraging.best, optimum]
    _bars(
        axes[0], dict(zip(["Designer's", "Random", "Best internal", "Optimum"], order, strict=True))
    )
    for panel, places, key in [
        (axes[1], list(DEPTHS), "depths"),
        (axes[2], LIFETIMES.tolist(), "fish"),
    ]:
        band(
            panel,
            places,
            [*map(Estimate.of, found[key].fitness)],
            color=BLUE,
            label="Best internal reward",
        )
        band(
            panel,
            places,
            [*map(Estimate.of, found[key].designers)],
            color=ORANGE,
            label="Designer's reward",
        )
        panel.legend(frameon=False)
    _bars(axes[3], {name: hunter.reward for name, hunter in hunters.items()})
    axes[0].set(title="Foraging, with the worm hidden", xlabel="Worms in 10,000 steps")
    axes[1].set(
        title="Foraging, with the worm visible",
        xlabel="Planning depth",
        ylabel="Worms in 10,000 steps",
    )
    axes[2].set(title="Fish or bait", xlabel="Lifetime", ylabel="Fitness for each step")
    axes[3].set(title="Hunt the wumpus", xlabel="Reward for each episode")
    caption = "Each best reward is measured on other lives than chose it, by the designer's reward."
    publish(summary, "Internal rewards", [Exhibit("internal-rewards", figure, caption)])
    return summary


def worm_rate(mdp: Mdp, policy: solvers.Policy) -> float:
    """In the long run."""
    return float(PER * (1 - PATIENCE) * solvers.policy_values(mdp, policy, PATIENCE)[0])


def forager(worm_is_visible: bool) -> Fitness:
    mdp, shows = foraging(worm_is_visible)
    spec = replace(mdp.spec, time_limit=FORAGING_STEPS)
    env = PartlySeen(TabularEnv.from_mdp(mdp), jnp.asarray(shows), spec)

    def fitness(weights: Float[Array, "2"], key: PRNGKeyArray) -> Float[Array, "L"]:
        """In the second half of a life; with the worm visible, for each depth."""
        outlook = InternalReward("recency", weights[1], weights[0])
        model = Counts.empty(int(shows.max()) + 1, mdp.num_actions, 6)
        agents = [Planning.of(outlook, model, 0.99)]
        if worm_is_visible:
            shallow = Planning.of(outlook, model, 0.95)._replace(remembers=0.0)
            agents = [shallow._replace(sweeps=depth + 1) for depth in DEPTHS]
        worms = [live(env, agent, FORAGING_STEPS, key, 2)[1].reward[1] for agent in agents]
        return jnp.stack(worms) * PER / (FORAGING_STEPS / 2)

    return fitness


def _fisher(rewards: Float[Array, "3"], key: PRNGKeyArray) -> Float[Array, "L"]:
    mdp, hunger = fish_or_bait()
    env = TabularEnv.from_mdp(replace(mdp, horizon=int(LIFETIMES[-1])))
    agent = QLearning(Table.zeros(mdp.mean_reward.shape, 0.1, 0.0), 0.99, 0.1, rewards[hunger])
    return live(env, agent, int(LIFETIMES[-1]), key, len(LIFETIMES))[1].reward.cumsum() / LIFETIMES


def _hunter(
    method: wumpus.Method, weight: Float[Array, "1"], key: PRNGKeyArray
) -> Float[Array, "1"]:
    return wumpus.hunt(method, weight[0], key)[None]


def _bars(axes: Axes, values: dict[str, Estimate]) -> None:
    means, errors = [x.mean for x in values.values()], [x.high - x.mean for x in values.values()]
    axes.barh(list(values), means, xerr=errors, color=BLUE, ecolor=GREY)
    axes.invert_yaxis()
