"""An argument parser that accepts Darknet's single-dash flags and rejects misspelled ones."""

import argparse
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import UnionType
from typing import Any, Literal, NamedTuple, NoReturn, TypeAliasType, get_args, get_origin

from darkmap.cli import COMMANDS
from darkmap.errors import DarkmapError, format_examples, format_suggestion, get_logger
from darkmap.options import format_flag
from darkmap.version import __version__

log = get_logger(__name__)

_FLAG_SYNONYMS = {"threshold": "thresh"}  # hank-ai's spelling
_FLAG_PATTERN = re.compile(r"--?[A-Za-z][\w-]*(?==|$)")
_NUMERIC_VALUE_PATTERN = re.compile(r"-?[\d.]+(?:[xX\xd7*,][\d.]*)*")


class IgnoredFlags(NamedTuple):
    """Normalized flags that are accepted if a command has no option of the same name.

    Each is logged when it is ignored, except for `silent_flags`.
    """

    silent_flags: frozenset[str] = frozenset()
    boolean_flags: frozenset[str] = frozenset()
    value_flags: frozenset[str] = frozenset()


class _StoreOnceAction(argparse.Action):
    """Stores a value. A repeated list option is concatenated, and any other must not differ."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        value: Any,
        flag: str | None = None,
    ) -> None:
        assert isinstance(parser, Parser)
        value = self.const if self.nargs == 0 else value
        previous_value = parser.given_values.get(self.dest)
        if flag and previous_value not in (None, value):
            if "," not in str(self.metavar):
                raise DarkmapError(
                    f"{flag} takes one value; found {previous_value} and {value}",
                    kind="conflicting_options",
                )
            value = f"{previous_value},{value}"
        parser.given_values[self.dest] = value
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    """The parser of one command. It raises DarkmapError where argparse would exit."""

    def __init__(self, command: str, summary: str, example: str) -> None:
        super().__init__(
            prog=f"darkmap {command}",
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            color=False,  # the console escapes control characters
        )
        self.given_values: dict[str, Any] = {}
        self.register("action", None, _StoreOnceAction)
        self.add_argument("--version", action="version", version=f"darkmap {__version__}")

    def parse_arguments(self, argv: list[str]) -> argparse.Namespace:
        """Parse `argv`. Flags may be anywhere, with one or two dashes, and - or _ between words."""
        ignored_flags = self.get_default("ignored_flags") or IgnoredFlags()
        canonical_argv = list(self._canonicalize_flags(deque(argv), ignored_flags))
        arguments, extra_arguments = self.parse_known_intermixed_args(canonical_argv)
        if extra_arguments:
            expected = " ".join(str(action.metavar) for action in self._get_positional_actions())
            self.error(f"expected {expected}; found also {format_examples(extra_arguments)}")
        return arguments

    def _canonicalize_flags(self, argv: deque[str], ignored_flags: IgnoredFlags) -> Iterator[str]:
        """Yield `argv` with each flag in argparse's spelling, and without `ignored_flags`."""
        flags = {_normalize_flag(flag): flag for flag in self._option_string_actions}
        is_option_value = False
        while argv and argv[0] != "--":
            argument = argv.popleft()
            if not (match := _FLAG_PATTERN.match(argument)):
                # hank-ai's Darknet also accepts a flag without a dash, as in `noshow`.
                is_silent_flag = _normalize_flag(argument) in ignored_flags.silent_flags
                if not is_silent_flag or is_option_value or Path(argument).exists():
                    yield argument
                is_option_value = False
                continue
            name, attached_value = _normalize_flag(match[0]), argument[match.end() :]
            if flag := flags.get(_FLAG_SYNONYMS.get(name, name)):
                # An optional value must be numeric, so that `--tile obj.data` keeps its file.
                action = self._option_string_actions[flag]
                is_value_next = bool(argv and _NUMERIC_VALUE_PATTERN.fullmatch(argv[0]))
                is_value_omitted = action.nargs == "?" and not is_value_next
                value_suffix = attached_value or ("=" if is_value_omitted else "")
                is_option_value = action.nargs != 0 and not value_suffix
                yield flag + value_suffix
            elif name in ignored_flags.boolean_flags | ignored_flags.value_flags:
                if name in ignored_flags.value_flags and not attached_value:
                    if not argv:
                        self.error(f"argument {argument}: expected one argument")
                    argv.popleft()
                log.info(f"{match[0]} has no effect here, as in `darknet detector map`")
            elif name not in ignored_flags.silent_flags:
                # argparse would read -iou_tresh as -i ou_tresh.
                self._reject_unknown_flag(match[0])
        yield from argv

    def _reject_unknown_flag(self, flag: str) -> NoReturn:
        if commands := _find_commands_with_flag(flag):
            raise DarkmapError(
                f"{flag} does not apply to `{self.prog}`; it is for {', '.join(commands)}",
                kind="inapplicable_option",
            )
        self.error(f"unknown option {flag}{format_suggestion(flag, self._option_string_actions)}")

    def error(self, message: str) -> NoReturn:
        raise DarkmapError(f"{message} (see `{self.prog} --help`)", kind="usage_error")


def create_parser(command: str) -> Parser:
    module = import_module(f"darkmap.cli.{command}")
    parser = Parser(command, COMMANDS[command], module.EXAMPLE)
    module.add_arguments(parser)
    return parser


def add_options(
    parser: argparse.ArgumentParser, title: str, group: type
) -> argparse._ArgumentGroup:
    """Add a section `title` to `parser`, with a flag for each option that `group` declares."""
    section = parser.add_argument_group(title, argument_default=argparse.SUPPRESS)
    for name, annotation in group.__annotations__.items():
        type_hint, flag = get_args(annotation)
        flag_aliases = filter(None, [flag.darknet_flag, format_flag(name)])
        keywords = _get_argparse_keywords(type_hint, flag.metavar)
        section.add_argument(*flag_aliases, help=flag.help, **keywords)
    return section


def _get_argparse_keywords(type_hint: object, metavar: str | None) -> dict[str, Any]:
    """Return the keywords of `add_argument` for an option of type `type_hint`.

    An option that accepts a string receives the argument unconverted.
    """
    members = list(_flatten_union(type_hint))
    if bool in members and metavar:
        return {"nargs": "?", "type": lambda text: text or True, "metavar": metavar}
    if bool in members:
        return {"action": "store_true"}
    literals = (member for member in members if get_origin(member) is Literal)
    choices = [choice for literal in literals for choice in get_args(literal)]
    value_type = next((candidate for candidate in (str, int, float) if candidate in members), str)
    return {"type": value_type, "choices": choices or None, "metavar": metavar}


def _flatten_union(type_hint: object) -> Iterator[object]:
    """Yield the members of the union `type_hint`, with type aliases resolved."""
    if isinstance(type_hint, TypeAliasType):
        yield from _flatten_union(type_hint.__value__)
    elif isinstance(type_hint, UnionType):
        for member in get_args(type_hint):
            yield from _flatten_union(member)
    else:
        yield type_hint


def _find_commands_with_flag(flag: str) -> list[str]:
    commands = []
    for command in COMMANDS:
        with suppress(DarkmapError):  # a command's module may need a library that is missing
            command_flags = create_parser(command)._option_string_actions
            if _normalize_flag(flag) in map(_normalize_flag, command_flags):
                commands.append(command)
    return commands


def _normalize_flag(flag: str) -> str:
    return re.sub("[-_]", "", flag).lower()
