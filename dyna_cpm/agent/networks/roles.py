"""What each parameter is for, as its layer declares it. Nothing else looks at a module's name."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import haiku as hk

from dyna_cpm.agent.networks.layers import Linear, Purpose


@dataclass(frozen=True)
class Role:
    acts: bool
    """It belongs to the actor-critic, which is all that acting needs."""
    is_kernel: bool
    """It multiplies a layer's inputs: Haiku's `w`."""
    purpose: Purpose | None


Roles = dict[str, dict[str, Role]]
"""In the structure of the parameters."""


@contextmanager
def noting(roles: Roles, acts: bool) -> Iterator[None]:
    """Adds to `roles` each parameter that is made meanwhile."""

    def create(next_creator: Callable, shape: Any, dtype: Any, init: Any, context: Any) -> Any:
        purpose = context.module.purpose if isinstance(context.module, Linear) else None
        role = Role(acts, context.name == "w", purpose)
        roles.setdefault(context.module_name, {})[context.name] = role
        return next_creator(shape, dtype, init)

    with hk.custom_creator(create):
        yield
