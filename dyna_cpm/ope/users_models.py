"""A user's own models of the reward and of the logger, cross-fitted like the built-in ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from dyna_cpm.core.errors import UserError, origin
from dyna_cpm.data.log import Log
from dyna_cpm.ope.arrays import PerAction, restrict

MAX_NUMBERS = 500_000_000


@dataclass(frozen=True)
class UsersModels:
    reward: Any = None
    """Has `fit` and `predict`."""
    logger: Any = None
    """Has `fit` and `predict_proba`."""

    def __bool__(self) -> bool:
        return self.reward is not None or self.logger is not None

    def check(self, log: Log) -> None:
        wanted = {"reward": (self.reward, "predict"), "logger": (self.logger, "predict_proba")}
        for name, (model, method) in wanted.items():
            if model is not None and not (hasattr(model, "fit") and hasattr(model, method)):
                raise UserError(f"--{name}-model needs the methods fit and {method}.")
            if model is not None and not log.is_one_step:
                raise UserError(f"--{name}-model is for episodes of one step. Leave it out.")
        if self.logger is not None and not (log.propensity is None and log.intended is None):
            raise UserError("This log records the logger's chances. Leave --logger-model out.")
        width = log.encoded.shape[1] + sum(log.schema.category_counts) if self else 0
        if len(log) * width > MAX_NUMBERS:
            raise UserError(
                f"With categories one-hot, a model of your own would get over {MAX_NUMBERS:,} "
                "numbers. Group the categories, or use part of the log."
            )

    def cross_fit(
        self, log: Log, folds: Int[np.ndarray, "E"]
    ) -> tuple[PerAction | None, PerAction | None]:
        """Each row's rewards and the logger's chances, by copies that did not see the row."""
        if not self:
            return None, None
        features, one_hot = _features(log), np.eye(log.num_actions, dtype=np.float32)
        q, chances = np.zeros(log.available.shape), np.zeros(log.available.shape)
        for rows in (folds == fold for fold in np.unique(folds)):
            seen, weight = features[rows], None if log.weight is None else log.weights[~rows]
            try:
                if self.reward is not None:
                    inputs = np.hstack([features[~rows], one_hot[log.action[~rows]]])
                    model = _fitted(self.reward, inputs, log.reward[~rows], weight)
                    for action, code in enumerate(one_hot):
                        inputs = np.hstack([seen, np.tile(code, (len(seen), 1))])
                        q[rows, action] = np.ravel(model.predict(inputs))
                if self.logger is not None:
                    model = _fitted(self.logger, features[~rows], log.action[~rows], weight)
                    chances[np.ix_(rows, np.unique(log.action[~rows]))] = model.predict_proba(seen)
            except Exception as error:
                raise UserError(f"Your model raised {origin(error)}. Correct it.") from error
        if not (np.isfinite(q).all() and np.isfinite(chances).all()):
            raise UserError("Your model predicted a number that is not finite. Correct it.")
        return (
            None if self.reward is None else q,
            None if self.logger is None else restrict(chances, log.available),
        )


def _features(log: Log) -> Float[np.ndarray, "N F"]:
    """Categories one-hot, then the scaled numbers."""
    counts = log.schema.category_counts
    one_hot = [log.encoded[:, [j]] == np.arange(count) for j, count in enumerate(counts)]
    return np.hstack([*one_hot, log.encoded[:, len(counts) :]], dtype=np.float32)


def _fitted(model: Any, x: np.ndarray, y: np.ndarray, weight: np.ndarray | None) -> Any:
    from sklearn.base import clone

    copy: Any = clone(model, safe=False)
    copy.fit(x, y, **({} if weight is None else {"sample_weight": weight}))
    return copy
