"""`compare`: paired differences between policies, on the episodes of one log."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dyna_cpm.app.commands.on_log import Contender, discount_of, read_for, users_models
from dyna_cpm.app.jax_setup import command
from dyna_cpm.core.errors import UserError, check
from dyna_cpm.core.settings import Seed
from dyna_cpm.core.storage import PathLike, check_vacant, new_folder
from dyna_cpm.data.layout import Layout, Names, Renames, Source

if TYPE_CHECKING:
    from dyna_cpm.ope.comparison import Comparison

MAX_POLICIES = 20


@command
def compare(
    *policies: Any,
    log: Source,
    discount: float | None = None,
    seed: int = 0,
    reward_model: Any = None,
    logger_model: Any = None,
    columns: Renames = None,
    observations: Names = None,
    categories: Names = None,
    decimal: str | None = None,
    last_row_ends: bool = False,
    drop_incomplete: bool = False,
    out: PathLike | None = None,
) -> "Comparison":
    """Paired differences between policies, on the episodes of one log.

    Args:
        policies: Two or more, each a run's folder, module:policy or always=ACTION.
        log: The table from which their values are estimated.
        discount: Default: the runs' own, else 0.99.
        seed: Seeds the models of the log.
        reward_model: For one-step logs, your own regressor, as module:name. It serves the value.
        logger_model: The same for a classifier of the logger's actions.
        columns: The log's own column names, as in action=choice,reward=profit,prob_=p_.
        observations: The columns seen before acting, or patterns such as x_*. Default: obs_*.
        categories: Observation columns whose numbers are labels, not quantities.
        decimal: The log's decimal mark, where the file leaves it in doubt.
        last_row_ends: Every episode really ended at its last row.
        drop_incomplete: Leave out the rows that lack an action or a reward.
        out: The folder to write. Default: a new one under runs/.
    """
    if len(policies) == 1 and isinstance(policies[0], list | tuple):
        policies = tuple(policies[0])
    if not 2 <= len(policies) <= MAX_POLICIES:
        raise UserError(
            f"compare takes 2 to {MAX_POLICIES} policies, and was given {len(policies)}."
        )
    check(Seed, seed, "--seed")
    check_vacant(out)
    contenders, users = [*map(Contender.of, policies)], users_models(reward_model, logger_model)
    names = [contender.name for contender in contenders]
    contenders = [
        replace(x, name=f"{x.name} ({index + 1})") if names.count(x.name) > 1 else x
        for index, x in enumerate(contenders)
    ]
    discount = discount_of(contenders, discount)
    layout = Layout.of(columns, observations, categories, decimal, last_row_ends, drop_incomplete)
    data = read_for(contenders, log, layout, discount)

    from dyna_cpm.ope.assessing import assess
    from dyna_cpm.ope.comparison import Comparison
    from dyna_cpm.reporting.report import publish

    assessed = assess([x.candidate(data) for x in contenders], discount, seed, users)
    by_name = {x.name: found for x, found in zip(contenders, assessed, strict=True)}
    summary = Comparison.of(new_folder(out, "compare"), by_name, discount)
    publish(summary, "A comparison of policies", [], brief=summary.brief())
    return summary
