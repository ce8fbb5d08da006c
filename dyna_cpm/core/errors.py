"""The failures that reach users as one message, without a traceback."""

import difflib
import importlib.util
import re
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class UserError(ValueError):
    """A mistake in the input. The message names the cause, the place and the mend."""

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


class EnvError(UserError):
    """An environment raised, or broke its own spec. The message names it and the step."""


class NonFiniteError(FloatingPointError):
    """Training or evaluation met a NaN or an infinity."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. The message says how to resume it."""


def printable(text: str) -> str:
    """With control characters spelled out, so that users' text cannot command a terminal."""
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def origin(error: BaseException) -> str:
    """An exception and the line that raised it, in place of a traceback."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    text = ": ".join([type(error).__name__, *str(error).splitlines()[:1]])
    return f"{text} ({Path(frame.filename).name}, line {frame.lineno})"


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or else all of them."""
    choices = list(choices)
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = [
        by_lower_case[x] for x in difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    ]
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."


def check(kind: Any, value: Any, flag: str) -> None:
    """Refuses a `value` that is neither None nor valid for the annotated type `kind`."""
    try:
        if value is not None:
            TypeAdapter(kind).validate_python(value, strict=True)
    except ValidationError as error:
        raise UserError(f"{flag} is {value!r}: {error.errors()[0]['msg'].lower()}.") from None


def require(module: str, extra: str | None, purpose: str) -> None:
    """Refuses to go on without an optional dependency."""
    if importlib.util.find_spec(module) is None:
        alternative = f", or the extra '{extra}'" if extra else ""
        raise UserError(f"{purpose} needs the package '{module}'. Install it{alternative}.")
