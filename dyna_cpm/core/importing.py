"""Imports what a user names on the command line as module:name."""

import importlib
import re
import sys
from pathlib import Path
from typing import Any

from dyna_cpm.core.errors import UserError

NAME_IN_MODULE = r"[\w.]+:\w+"


_classes: dict[str, type] = {}
"""Those that the running program has made known, by their full names and their bare ones."""


def name_of(given: str | type | None) -> str | None:
    """A class is remembered, so that it is found again even if it cannot be imported."""
    if not isinstance(given, type):
        return given
    module = re.sub(r"[^\w.]", "_", given.__module__)
    _classes[given.__name__] = _classes[name := f"{module}:{given.__name__}"] = given
    return name


def make_known(given: str | type | None, what: str) -> None:
    """For a class that the user names."""
    found = import_named(given, what) if isinstance(given, str) else given
    if not (found is None or isinstance(found, type)):
        raise UserError(f"The {what} must be a class, and is {found!r}.")
    name_of(found)


def known_class(name: str) -> type | None:
    """Imports nothing. The class may have moved to another module."""
    return _classes.get(name) or _classes.get(name.partition(":")[2])


def is_passed(name: str) -> bool:
    """Whether this very class is known, and not only one of its name."""
    return name in _classes


def import_named(name: str, what: str) -> Any:
    """Looks in the working directory first, which stays on the path for the module's own use."""
    module, _, attribute = name.partition(":")
    if is_passed(name):
        return known_class(name)
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), attribute)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"Cannot load the {what} {name} ({cause}). Check its name.") from error
