"""The command line. A command's flags and help come from its function's signature and docstring."""

import argparse
import inspect
import io
import os
import re
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn, get_args

import dyna_cpm
from dyna_cpm.app.studies import STUDIES
from dyna_cpm.core.errors import NonFiniteError, UserError, printable, suggest
from dyna_cpm.core.importing import make_known

COMMANDS: dict[str, Callable[..., Any]] = {
    command.__name__: command
    for command in (
        dyna_cpm.train,
        dyna_cpm.collect,
        dyna_cpm.improve,
        dyna_cpm.evaluate,
        dyna_cpm.calibrate,
        dyna_cpm.compare,
        dyna_cpm.decide,
        dyna_cpm.export,
        dyna_cpm.rollouts,
        dyna_cpm.analyze,
        dyna_cpm.baselines,
        dyna_cpm.psr,
        dyna_cpm.study,
    )
}
PYTHON_ONLY = ("callback",)
OPEN_RUNS = ("collect", "evaluate", "calibrate", "compare", "decide", "export", "rollouts")
INTERRUPTED = 130


def run() -> NoReturn:
    """After Ctrl-C it does not wait, as Python would, for a study's threads to finish."""
    status = main()
    if status == INTERRUPTED and threading.active_count() > 1:
        os._exit(status)
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(sys.argv[1:] if arguments is None else arguments)
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except BrokenPipeError:
                # Its reader has left, and Python would flush it once more as it exits.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _run(arguments: Sequence[str]) -> int:
    try:
        command, options = _parse(arguments)
        if command is not dyna_cpm.train:
            make_known(options.pop("encoder", None), "encoder")
        summary = command(*options.pop("policies", ()), **options)
    except UserError as error:
        return _fail(f"error: {error}", 2)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"error: {place}{error.strerror or error}. Check the path and the disk.", 2)
    except NonFiniteError as error:
        return _fail(f"error: {error}", 1)
    except KeyboardInterrupt as interrupt:
        return _fail(str(interrupt) or "Stopped.", INTERRUPTED)
    with suppress(BrokenPipeError):
        print(summary)
    return 0


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See '{self.prog} --help'.")


def _parse(arguments: Sequence[str]) -> tuple[Callable[..., Any], dict[str, Any]]:
    parser = _Parser(prog="dyna-cpm", description="A Dyna agent with a causal partial model.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        purpose, _, described = inspect.cleandoc(command.__doc__ or "").partition("\n")
        subparser = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        helps = dict(re.findall(r"^    (\w+): (.+)$", described, re.MULTILINE))
        for parameter in inspect.signature(command).parameters.values():
            if parameter.name not in PYTHON_ONLY:
                _add(subparser, parameter, helps.get(parameter.name))
        if name in OPEN_RUNS:
            subparser.add_argument("--encoder", help="The run's own, named again as module:Class.")
        if name == "study":
            subparser.add_argument("--list", action=_ListStudies, nargs=0, help="Name the studies.")

    parsed, unknown = parser.parse_known_args(arguments)
    options = vars(parsed)
    name = options.pop("command")
    if unknown:
        flags = [f"--{p.replace('_', '-')}" for p in inspect.signature(COMMANDS[name]).parameters]
        stray = next((word for word in unknown if word.startswith("-")), None)
        if stray is None:
            raise UserError(f"Unexpected argument '{unknown[0]}'. See 'dyna-cpm {name} --help'.")
        raise UserError(
            f"{name} has no flag {stray}. {suggest(stray.partition('=')[0], flags[1:])}"
        )
    return COMMANDS[name], {key: value for key, value in options.items() if value is not None}


def _add(parser: argparse.ArgumentParser, parameter: inspect.Parameter, help_: str | None) -> None:
    kinds = get_args(parameter.annotation) or (parameter.annotation,)
    flag = "--" + parameter.name.replace("_", "-")
    help_ = help_ and help_.replace("%", "%%")
    if parameter.kind is parameter.VAR_POSITIONAL:
        parser.add_argument(parameter.name, metavar="POLICY", nargs="+", help=help_)
    elif parameter.name == "budget":
        parser.add_argument(flag, action=_Joined, metavar="ACTION=SHARE", help=help_)
    elif parameter.kind is not parameter.KEYWORD_ONLY:
        count = None if parameter.default is parameter.empty else "?"
        parser.add_argument(parameter.name, metavar=parameter.name.upper(), nargs=count, help=help_)
    elif bool in kinds:
        parser.add_argument(flag, action="store_true", help=help_)
    else:
        kind = whole_number if int in kinds else float if float in kinds else str
        parser.add_argument(
            flag, type=kind, required=parameter.default is parameter.empty, help=help_
        )


def whole_number(text: str) -> int:
    """Takes 1000000, 1_000_000 and 1e6."""
    try:
        if float(text).is_integer():
            return int(float(text))
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a whole number, such as 100000")


class _Joined(argparse.Action):
    """A flag that is given twice is given a list."""

    def __call__(self, _: Any, parsed: argparse.Namespace, value: Any, *__: Any) -> None:
        setattr(parsed, self.dest, ",".join(filter(None, [getattr(parsed, self.dest), value])))


class _ListStudies(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        with suppress(BrokenPipeError):
            print("\n".join(f"{name:<19} {purpose}" for name, purpose in STUDIES.items()))
        parser.exit()


def _fail(message: str, status: int) -> int:
    with suppress(BrokenPipeError):
        print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)
    return status
