"""The failures that reach users as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in the input. The message names the cause, the place and the mend."""


class NonFiniteError(FloatingPointError):
    """Training or evaluation met a NaN or an infinity."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. The message says how to resume it."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or else all of them."""
    choices = list(choices)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
