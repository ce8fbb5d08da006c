"""The running statistics of Gymnasium's normalising wrappers, which belong to a trained agent."""

from typing import Any

import numpy as np

from dyna_cpm.core.errors import UserError

Moments = list[tuple[Any, Any, float]]
"""For each wrapper: its mean and its variance, as numbers or nested lists, and its count."""
ATTRIBUTES = ("obs_rms", "return_rms")


def layers(env: Any) -> list[Any]:
    """The wrappers of a single or vector environment, from the outside in."""
    return [] if env is getattr(env, "unwrapped", env) else [env, *layers(env.env)]


class Normalizers:
    """Those of the copies of one environment."""

    def __init__(self, envs: list[Any]):
        # A vector environment's own copies can be reached only if they are in this process.
        inner = [x for env in envs for x in getattr(getattr(env, "unwrapped", None), "envs", [])]
        self._groups = [*zip(*map(_of, envs), strict=True), *zip(*map(_of, inner), strict=True)]
        self._frozen: list[Any] = []

    def moments(self) -> Moments:
        """Over the copies, as if they had shared one wrapper."""
        pooled = []
        for group in self._groups:
            each = [(x.mean, x.var, x.count) for x in map(_statistics, group)]
            means, variances, counts = map(np.array, zip(*each, strict=True))
            mean = np.average(means, axis=0, weights=counts)
            variance = np.average(variances + (means - mean) ** 2, axis=0, weights=counts)
            pooled.append((mean.tolist(), variance.tolist(), float(counts.sum())))
        return pooled

    def reward_unit(self) -> float:
        """What the rewards are divided by."""
        pairs = zip(self._groups, self.moments(), strict=True)
        variances = [moments[1] for group, moments in pairs if "return_rms" in vars(group[0])]
        return float(np.sqrt(np.prod(variances)))

    def restore(self, moments: Moments, frozen: bool) -> None:
        if len(moments) != len(self._groups):
            raise UserError(
                f"The agent was trained behind {len(moments)} normalising wrappers, and this "
                f"environment has {len(self._groups)}. Wrap it as it was then."
            )
        for group, (mean, variance, count) in zip(self._groups, moments, strict=True):
            for wrapper in group:
                own = _statistics(wrapper)
                own.mean, own.var = (np.array(x, own.mean.dtype) for x in (mean, variance))
                own.count = count / len(group)
                if frozen and wrapper.update_running_mean:
                    wrapper.update_running_mean = False
                    self._frozen.append(wrapper)

    def thaw(self) -> None:
        for wrapper in self._frozen:
            wrapper.update_running_mean = True


def _statistics(wrapper: Any) -> Any:
    return next((vars(wrapper)[name] for name in ATTRIBUTES if name in vars(wrapper)), None)


def _of(env: Any) -> list[Any]:
    return [layer for layer in layers(env) if _statistics(layer) is not None]
