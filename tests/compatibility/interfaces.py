"""Lists what programs are written against: a name on each line, with any signature."""

import dis
import importlib
import inspect
import re
import subprocess
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Unpack, get_args, get_origin

import json_members
from kiln._difference import Side
from kiln._explanation import Mismatch
from kiln._jit import Jit
from kiln._tuning import Discarded
from processes import Daemon

ERROR_CODES = Path(__file__).parents[2] / "core/ir/error_codes.def"
PACKAGES = ("kiln", "kiln.aio", "kiln.builder", "kiln.script", "kiln.tvm")
# Kiln makes the objects of every other class for its user.
CONSTRUCTED = ("kiln.builder.Function", "kiln.builder.Module", "kiln.builder.TileLayout")
# Their names are not public, but their objects are.
UNNAMED = {
    "kiln.jit's result": Jit,
    "kiln.Difference's side": Side,
    "kiln.Explanation's mismatch": Mismatch,
    "kiln.TunedKernel's discarded": Discarded,
}
# What every object has in some form.
UNPROMISED = re.compile(
    r".*\.__(delattr|getnewargs|init|new|post_init|repr|set_name|setattr|str)__"
)
# In --help: a flag's names, and then all up to the next flag.
FLAG = re.compile(r"^ {2,10}((?:-[\w{}-]+,? +)+)(.*(?:\n {11}.*)*)", re.MULTILINE)
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def current(daemon: Daemon) -> dict[str, list[str]]:
    """By the name of the file that records each."""
    listings = {
        "python.txt": python(),
        "flags.txt": [*flags("kiln"), *flags("kilnd")],
        "json.txt": json_members.members(daemon),
        "language.txt": language(daemon),
    }
    return {file: sorted(set(lines)) for file, lines in listings.items()}


def broken(promised: Iterable[str], offered: Iterable[str]) -> list[str]:
    """The promised lines whose name has gone, or whose signature refuses a call that it took."""
    signatures = dict(map(_split, offered))
    return [
        line
        for line in promised
        for name, signature in [_split(line)]
        if name not in signatures or not _takes_every_call(signatures[name], signature)
    ]


def python() -> Iterator[str]:
    for package in map(importlib.import_module, PACKAGES):
        for short in getattr(package, "__all__", None) or filter(_is_public, vars(package)):
            name, value = f"{package.__name__}.{short}", getattr(package, short)
            has_signature = inspect.isfunction(value) or name in CONSTRUCTED
            yield name + (_signature(value) if has_signature else "")
            if has_signature:
                yield from _keywords(name, value)
            if inspect.isclass(value):
                yield from _members(name, value)
    for name, cls in UNNAMED.items():
        yield from _members(name, cls)


def flags(*command: str) -> Iterator[str]:
    """Its subcommands, and each one's flags with their choices and variables, from --help."""
    yield (prefix := " ".join(command))
    text = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True).stdout
    for heading, section in re.findall(r"^([A-Z ]+):\n((?: .*\n)+)", text, re.MULTILINE):
        if heading == "SUBCOMMANDS":
            for subcommand in re.findall(r"^  ([a-z]\S*)", section, re.MULTILINE):
                yield from flags(*command, subcommand)
            continue
        for names, rest in FLAG.findall(section):
            choices = re.search(r"\w:\{(.*?)\}", rest)
            for flag in re.findall(r"-[\w-]+", names):
                yield f"{prefix} {flag}"
                for choice in choices[1].split(",") if choices else []:
                    yield f"{prefix} {flag} {choice}"
            yield from (f"{command[0]} ${name}" for name in re.findall(r"KILN_\w+", rest))


def language(daemon: Daemon) -> Iterator[str]:
    with daemon.connect() as client:
        operators, types = client.operators(), client.types()
    for operator in operators:
        if not operator.refusal:
            yield from (f"operator {name}" for name in (operator.name, *operator.aliases))
    yield from (f"type {scalar.name}" for scalar in types)
    codes = re.findall(r'^KILN_ERROR\(\w+, "(.*?)"', ERROR_CODES.read_text(), re.MULTILINE)
    yield from (f"error {code}" for code in codes)


def _is_public(name: str) -> bool:
    return not name.startswith("_")


def _members(name: str, cls: type) -> Iterator[str]:
    members: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        if issubclass(base, Exception) and base is not cls:
            yield f"{name} is a kind of {base.__name__}"
        # The protocol's baseline has the members of messages.
        if not base.__module__.startswith("kiln.") or base.__module__.startswith("kiln.v1."):
            continue
        members |= dict.fromkeys(filter(_is_public, _attributes(base)), "")
        for member, value in vars(base).items():
            if inspect.isfunction(value) and (_is_public(member) or member == "__call__"):
                members[member] = _signature(value, is_method=True)
                yield from _keywords(f"{name}.{member}", value)
            elif inspect.isfunction(value) and member.endswith("__"):
                members[member] = ""  # Python passes an operator's arguments.
            elif _is_public(member):
                members[member] = ""
    for member, signature in members.items():
        if not UNPROMISED.fullmatch(f"{name}.{member}"):
            yield f"{name}.{member}{signature}"


def _attributes(cls: type) -> Iterator[str]:
    """Those that it declares, and those that its constructor sets."""
    yield from inspect.get_annotations(cls)
    if inspect.isfunction(constructor := vars(cls).get("__init__")):
        instructions = dis.get_instructions(constructor)
        yield from (step.argval for step in instructions if step.opname == "STORE_ATTR")


def _signature(function: Callable[..., object], *, is_method: bool = False) -> str:
    """Without annotations, and with ... for a default that is no literal."""
    parameters = []
    for parameter in list(inspect.signature(function).parameters.values())[is_method:]:
        default = parameter.default
        if default is not parameter.empty and default not in (None, ()):
            default = default if isinstance(default, int | float | str) else ...
        parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters)).replace("=Ellipsis", "=...")


def _keywords(name: str, function: Callable[..., object]) -> Iterator[str]:
    """Those that a TypedDict gives its `**` parameter, which its signature hides."""
    for parameter in inspect.signature(function).parameters.values():
        if get_origin(parameter.annotation) is Unpack:
            keywords = get_args(parameter.annotation)[0].__annotations__
            yield from (f"{name} takes {keyword}" for keyword in keywords)


def _split(line: str) -> tuple[str, str]:
    name, bracket, rest = line.partition("(")
    return name, bracket + rest


def _takes_every_call(new: str, old: str) -> bool:
    """Each parameter keeps its place, its keyword and its default. A new one is optional."""
    if not (new and old):
        return new == old
    now, before = (inspect.signature(eval(f"lambda {text[1:-1]}: 0")) for text in (new, old))
    for place, was in enumerate(before.parameters.values()):
        if (kept := now.parameters.get(was.name)) is None:
            return False
        is_widened = kept.kind is kept.POSITIONAL_OR_KEYWORD and was.kind not in VARIADIC
        has_moved = was.kind < was.KEYWORD_ONLY and list(now.parameters).index(was.name) != place
        has_other_default = was.default is not was.empty and kept.default != was.default
        if (kept.kind is not was.kind and not is_widened) or has_moved or has_other_default:
            return False
    added = (one for name, one in now.parameters.items() if name not in before.parameters)
    return all(one.default is not one.empty or one.kind in VARIADIC for one in added)
