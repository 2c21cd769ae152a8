"""The command line: each command is a function, whose signature and docstring give its options and help."""

import inspect
import keyword
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from docstring_parser import parse as parse_docstring
from jsonargparse import ArgumentParser

from common.errors import InputError, TrainingError

Command = Callable[..., None]

# The help of arguments that mean the same in every command. A command's docstring overrides it.
DEFAULT_HELP = {
    "RUN": "The run directory.",
    "out": "The run directory for fit. Otherwise a .csv, .parquet, .jsonl or .xlsx table; by default it is printed.",
    "config": "A preset's name or a YAML file. May be repeated; later ones take precedence, and options over all.",
    "overwrite": "Replace the run in the directory, once the new one is complete.",
    "resume": "Continue from the directory's last checkpoint.",
    "evaluate": "Evaluate the run afterwards.",
    "seed": "Seeds the sampling.",
}
# Text is passed on as it is typed. Parsed as YAML, a directory named 2024 or no would not remain a name.
_TEXT_TYPES = (str, str | None, list[str], list[str] | None, Sequence[str])


class _Parser(ArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if "required" in message:  # jsonargparse names a missing argument COMMAND.NAME; positional ones are upper-case
            message = re.sub(r"[\w-]+\.(\w+)", lambda name: name[1] if name[1].isupper() else f"--{name[1]}", message)
        self.exit(2, f"error: {message}\nSee `{self.prog} --help`.\n")


def with_options(options_class: type, key: str | None = None) -> Callable[[Command], Command]:
    """Add the fields of a dataclass to a command's options. It receives those that are set, as keywords."""

    def attach_options(command: Command) -> Command:
        command.__dict__["options"] = options_class, key
        return command

    return attach_options


def _describe_argument(parameter: inspect.Parameter) -> dict[str, Any]:
    """Return the keywords of `add_argument` for a function's parameter."""
    annotation = parameter.annotation
    if annotation is bool:
        return {"action": "store_true"}
    keywords: dict[str, Any] = {} if annotation in _TEXT_TYPES else {"type": annotation}
    if annotation in (list[str], list[str] | None):
        keywords["nargs"] = "+"
    if annotation == Sequence[str]:
        keywords["action"] = "append"
    elif parameter.default is not parameter.empty:
        keywords["default"] = parameter.default
    elif parameter.kind is parameter.KEYWORD_ONLY:
        keywords["required"] = True
    return keywords


def _add_arguments(parser: ArgumentParser, command: Command) -> None:
    documented = parse_docstring(command.__doc__ or "").params
    help_texts = DEFAULT_HELP | {line.arg_name: " ".join((line.description or "").split()) for line in documented}
    for name, parameter in inspect.signature(command).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            flag = f"--{name.rstrip('_')}" if parameter.kind is parameter.KEYWORD_ONLY else name
            parser.add_argument(flag, help=help_texts.get(name, "").replace("%", "%%"), **_describe_argument(parameter))
    if options := command.__dict__.get("options"):
        parser.add_class_arguments(*options)


def run_program(program: str, description: str, commands: Sequence[Command]) -> None:
    """Run the command that the process's arguments name."""
    arguments = sys.argv[1:] or ["--help"]
    commands_by_name = {command.__name__.strip("_").replace("_", "-"): command for command in commands}
    parser = _Parser(prog=program, description=description)
    subcommands = parser.add_subcommands(dest="command")
    for name, command in commands_by_name.items():
        summary = (command.__doc__ or "").splitlines()[0]
        subparser = _Parser(description=summary, allow_abbrev=False)
        if name == arguments[0]:  # building the options of every command would slow the start
            _add_arguments(subparser, command)
        subcommands.add_subcommand(name, subparser, help=summary)
        subparser.prog = f"{program} {name}"
    try:
        # Only the given options are passed on, so that presets and a run's own settings can supply the others.
        parsed = parser.parse_args(arguments, defaults=False).as_dict()
        # An option named like a Python keyword, such as --from, is the parameter `from_`.
        keywords = {name + "_" * keyword.iskeyword(name): value for name, value in parsed[parsed["command"]].items()}
        commands_by_name[parsed["command"]](**keywords)
    except (InputError, TrainingError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
