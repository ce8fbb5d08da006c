"""`evaluate`: the real return of a saved agent, or any policy's value according to a log."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dyna_cpm.commands.on_log import LogTrial, refuse_flags, users_models
from dyna_cpm.commands.searching import SearchRequest
from dyna_cpm.commands.trial import Trial
from dyna_cpm.evaluation.performance import Performance
from dyna_cpm.logs.layout import Layout, Names, Renames
from dyna_cpm.settings import Planner
from dyna_cpm.storage import PathLike, check_vacant, new_folder

if TYPE_CHECKING:
    from dyna_cpm.ope.summaries import LogValue
    from dyna_cpm.ope.users_models import UsersModels


def evaluate(
    run: Any,
    *,
    env: Any = None,
    log: PathLike | None = None,
    planner: Planner | None = None,
    depth: int | None = None,
    simulations: int | None = None,
    backdoor: str | type | None = None,
    episodes: int | None = None,
    gif: bool = False,
    discount: float | None = None,
    seed: int = 0,
    seeds: int | None = None,
    reward_model: Any = None,
    logger_model: Any = None,
    columns: Renames = None,
    observations: Names = None,
    categories: Names = None,
    decimal: str | None = None,
    out: PathLike | None = None,
) -> "Performance | LogValue":
    """The real return of a saved agent, or any policy's value according to a log.

    Args:
        run: A run's folder or, with --log, a policy of your own as module:policy.
        env: Another environment of the same shape. Default: the run's own.
        log: Estimate the value from this log, and play nothing.
        planner: Act by a search in the run's model: expectimax or mcts.
        depth: Of the search, counting decisions and chances. Default: 3; for mcts, the model's.
        simulations: Of mcts, for each decision. Default: 50.
        backdoor: The run's own, named again for a search if it is your code.
        episodes: How many to play. Default: as many as fit a budget of steps.
        gif: Also save one episode, as episode.gif.
        discount: Default: the run's own, else 0.99.
        seed: Seeds the episodes, or the models of the log.
        seeds: How many of a trained run's agents to use. Default: all.
        reward_model: For one-step logs, your own regressor, as module:name. It serves the value.
        logger_model: The same for a classifier of the logger's actions.
        columns: The log's own column names, as in action=choice,reward=profit,prob_=p_.
        observations: The columns seen before acting. Default: those that begin with obs_.
        categories: Observation columns whose numbers are labels, not quantities.
        decimal: The log's decimal mark, where the file leaves it in doubt.
        out: The folder to write. Default: a new one under runs/.
    """
    check_vacant(out)
    if log is not None:
        search = {"planner": planner, "depth": depth, "simulations": simulations}
        refuse_flags(
            "does not go with --log", env=env, episodes=episodes, gif=gif or None, **search
        )
        layout = Layout.of(columns, observations, categories, decimal)
        users = users_models(reward_model, logger_model)
        return _on_log(LogTrial.check(run, log, layout, discount, seeds), seed, users, out)
    refuse_flags("goes only with --log", reward_model=reward_model, logger_model=logger_model)
    trial = Trial.check(run, env, discount, seed, seeds, episodes)
    search = SearchRequest.check(trial.run, planner, depth, simulations, backdoor)
    trial = replace(trial, search=search)
    _ = trial.players  # A search may yet be refused, and should leave no folder behind.
    performance, _ = trial.perform(new_folder(out, "evaluate"))

    from dyna_cpm.evaluation.report import publish

    publish(performance, f"Evaluation of {run}", [])
    if gif:
        trial.film(performance.folder / "episode.gif")
    return performance


def _on_log(trial: LogTrial, seed: int, users: "UsersModels", out: PathLike | None) -> "LogValue":
    from dyna_cpm.evaluation.report import publish
    from dyna_cpm.ope import exhibits
    from dyna_cpm.ope.summaries import LogValue

    candidate, engine, valuation, behavior = trial.assess(seed, users)
    folder = new_folder(out, "evaluate")
    summary = LogValue.of(folder, engine, valuation, behavior, trial.discount, candidate.notes)
    departures = exhibits.departures(candidate.log, candidate.policies)
    publish(summary, f"The value of {trial.name}", [exhibits.estimates(summary)], [departures])
    return summary
