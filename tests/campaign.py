"""A randomised campaign with known effects: calls suit the young in the north, mail the rich."""

import numpy as np
import polars as pl

ACTIONS = ["call", "mail", "none"]


def customers(rows, seed):
    rng = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "obs_age": rng.integers(18, 80, rows).astype(float),
            "obs_income": np.where(rng.random(rows) < 0.15, np.nan, rng.lognormal(10, 0.5, rows)),
            "obs_noise": rng.normal(size=rows),
            "obs_region": rng.choice(["north", "south", "west", None], rows).tolist(),
        }
    ).fill_nan(None)


def effects(table):
    age, income = table["obs_age"].to_numpy(), table["obs_income"].to_numpy()
    is_north = (table["obs_region"] == "north").fill_null(False).to_numpy()
    call = np.where(age < 50, 0.5 + is_north, -0.7)
    mail = np.where(np.isnan(income), 1.0, np.where(income > 30_000, 0.8, -0.5))
    return np.column_stack([call, mail, np.zeros(len(table))])


def campaign(rows=4000, seed=0):
    table, rng = customers(rows, seed), np.random.default_rng([seed, 1])
    action = rng.integers(3, size=rows)
    reward = effects(table)[np.arange(rows), action] + 0.5 * rng.normal(size=rows)
    return table.with_columns(action=np.array(ACTIONS)[action], reward=reward, propensity=1 / 3)


def probabilities(decided):
    return decided.select(pl.selectors.starts_with("prob_")).to_numpy()


def real_value(policy, table):
    return float(np.mean(np.sum(probabilities(policy.decide(table)) * effects(table), axis=1)))
