"""`evaluate`: the real return of a saved agent, or any policy's value according to a log."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dyna_cpm.app.commands.in_env import Evaluation
from dyna_cpm.app.commands.on_log import (
    Contender,
    discount_of,
    refuse_flags,
    users_estimator,
    users_models,
    with_own_estimate,
)
from dyna_cpm.app.commands.searching import SearchRequest
from dyna_cpm.app.jax_setup import command
from dyna_cpm.core.settings import Planner
from dyna_cpm.core.storage import PathLike, check_vacant, new_folder
from dyna_cpm.data.layout import Layout, Names, Renames, Source
from dyna_cpm.reporting.performance import Performance

if TYPE_CHECKING:
    from dyna_cpm.ope.assessing import Assessed
    from dyna_cpm.ope.summaries import LogValue


@command
def evaluate(
    run: Any,
    *,
    env: Any = None,
    log: Source | None = None,
    planner: Planner | None = None,
    depth: int | None = None,
    simulations: int | None = None,
    backdoor: str | type | None = None,
    best: bool = False,
    deterministic: bool = False,
    episodes: int | None = None,
    gif: bool = False,
    discount: float | None = None,
    seed: int = 0,
    seeds: int | None = None,
    reward_model: Any = None,
    logger_model: Any = None,
    estimator: Any = None,
    columns: Renames = None,
    observations: Names = None,
    categories: Names = None,
    decimal: str | None = None,
    last_row_ends: bool = False,
    drop_incomplete: bool = False,
    out: PathLike | None = None,
) -> "Performance | LogValue":
    """The real return of a saved agent, or any policy's value according to a log.

    Args:
        run: A run's folder or, with --log, module:policy or always=ACTION.
        env: Another environment of the same shape. Default: the run's own.
        log: Estimate the value from this log, and play nothing.
        planner: Act by a search in the run's model: expectimax or mcts.
        depth: Of the search, counting decisions and chances. Default: 3; for mcts, the model's.
        simulations: Of mcts, for each decision. Default: 50.
        backdoor: The run's own, named again for a search if it is your code.
        best: Take the best checkpoint of a run with --evaluate-every, not the last.
        deterministic: Always take the likeliest action.
        episodes: How many to play. Default: as many as fit a budget of steps.
        gif: Also save one episode, as episode.gif.
        discount: Default: the run's own, else 0.99.
        seed: Seeds the episodes, or the models of the log.
        seeds: How many of a trained run's agents to use. Default: all.
        reward_model: For one-step logs, your own regressor, as module:name. It serves the value.
        logger_model: The same for a classifier of the logger's actions.
        estimator: One of your own, as module:name. It is reported as estimates.own.
        columns: The log's own column names, as in action=choice,reward=profit,prob_=p_.
        observations: The columns seen before acting, or patterns such as x_*. Default: obs_*.
        categories: Observation columns whose numbers are labels, not quantities.
        decimal: The log's decimal mark, where the file leaves it in doubt.
        last_row_ends: Every episode really ended at its last row.
        drop_incomplete: Leave out the rows that lack an action or a reward.
        out: The folder to write. Default: a new one under runs/.
    """
    check_vacant(out)
    if log is not None:
        search = {"planner": planner, "depth": depth, "simulations": simulations}
        search |= {"best": best or None, "deterministic": deterministic or None}
        refuse_flags(
            "does not go with --log", env=env, episodes=episodes, gif=gif or None, **search
        )
        layout = Layout.of(
            columns, observations, categories, decimal, last_row_ends, drop_incomplete
        )
        users = users_models(reward_model, logger_model)
        own = users_estimator(estimator)
        contender = Contender.of(run, seeds)
        discount = discount_of([contender], discount)
        assessed = contender.assess(log, layout, discount, seed, users)
        return _on_log(contender.name, assessed, discount, own, out)
    refuse_flags(
        "goes only with --log",
        reward_model=reward_model,
        logger_model=logger_model,
        estimator=estimator,
    )
    evaluation = Evaluation.check(run, env, discount, seed, seeds, episodes)
    search = SearchRequest.check(evaluation.run, planner, depth, simulations, backdoor)
    evaluation = replace(evaluation, search=search, best=best, deterministic=deterministic)
    _ = evaluation.policies  # A search may yet be refused, and should leave no folder behind.
    performance, _ = evaluation.perform(new_folder(out, "evaluate"))

    from dyna_cpm.reporting.report import publish

    publish(performance, f"Evaluation of {run}", [])
    if gif:
        evaluation.film(performance.folder / "episode.gif")
    return performance


def _on_log(
    name: str, assessed: "Assessed", discount: float, estimator: Any, out: PathLike | None
) -> "LogValue":
    from dyna_cpm.ope import briefing, exhibits
    from dyna_cpm.ope.summaries import LogValue
    from dyna_cpm.reporting.report import publish

    candidate, engine, valuation, behavior = assessed
    changes, folder = (
        briefing.changes_of(candidate.log, candidate.policies),
        new_folder(out, "evaluate"),
    )
    summary = LogValue.of(folder, engine, valuation, behavior, discount, changes, candidate.notes)
    summary = with_own_estimate(summary, estimator, valuation)
    if summary.verdict == "not shown":
        outlook = briefing.outlook_of(engine, candidate.policies, valuation, behavior, discount)
        summary = summary.with_outlook(outlook)
    brief = exhibits.brief(summary, candidate.log)
    publish(summary, f"The value of {name}", [exhibits.estimates(summary)], brief=brief)
    return summary
