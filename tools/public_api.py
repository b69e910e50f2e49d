"""Records the public API in tests/stored/api, a line for each thing that a program can rely on.

Run it after adding to the API. It refuses to forget a line, since that would break programs.
"""

import enum
import importlib
import inspect
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RECORDS = ROOT / "tests/stored/api"
MODULES = [
    "headrace",
    "headrace.backend",
    "headrace.dataflow",
    "headrace.dataflow.flow_func",
    "headrace.onnxruntime",
]
UNLISTED = {
    "__init_subclass__",
    "__new__",
    "__repr__",
    "__replace__",
    "__getstate__",
    "__setstate__",
}


def parameters(name: str, function: Callable[..., Any]) -> Iterator[str]:
    every = inspect.signature(function).parameters.values()
    yield f"{name}({', '.join(p.name for p in every if p.default is p.empty)})"
    for place, each in enumerate(every):
        if each.default is not each.empty:
            where = "by name" if each.kind is each.KEYWORD_ONLY else f"at {place}"
            is_plain = isinstance(each.default, int | float | str | tuple | enum.Enum | None)
            yield f"{name}: {each.name}={each.default if is_plain else '...'}, {where}"


def members(name: str, thing: Any) -> Iterator[str]:
    if inspect.isfunction(thing):
        yield from parameters(name, thing)
        return
    yield f"{name} = {thing}" if isinstance(thing, int) else name
    if not inspect.isclass(thing) or not thing.__module__.startswith("headrace"):
        return
    own = [base for base in thing.__mro__ if base.__module__.startswith("headrace")]
    yield from (f"{name} is a {b.__name__}" for b in thing.__mro__[1:-1] if b.__name__[0] != "_")
    for member in sorted(
        {m for base in own for m in [*vars(base), *inspect.get_annotations(base)]}
    ):
        value = getattr(thing, member, None)
        value = getattr(value, "__func__", value)
        is_special = member.endswith("__") and inspect.isfunction(value) and member not in UNLISTED
        if is_special or member[0] != "_":
            yield from members(f"{name}.{member}", value if not inspect.isclass(value) else None)


def python_api() -> Iterator[str]:
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            yield from members(f"{module.__name__}.{name}", getattr(module, name))


def cpp_api() -> Iterator[str]:
    """In the headers' order, which a struct's fields must keep."""
    headers = sorted(str(path) for path in (ROOT / "include").rglob("*") if path.is_file())
    options = ["--language-force=c++", "--kinds-c++=+p-n", "--sort=no", "-I", "HR_API", "-x"]
    fields = "--_xformat=%{access}|%{scope}|%{name}|%{signature}|%{typeref}|%{kind}"
    private: list[str] = []
    for line in subprocess.check_output(
        ["ctags", *options, fields, *headers], text=True
    ).splitlines():
        access, scope, name, signature, typeref, kind = (
            part.strip("-") for part in line.rsplit("|", 5)
        )
        whole = re.sub(r"__anon\w+", "(unnamed)", f"{scope}::{name}".lstrip(":"))
        if access == "private" or scope in private:
            private.append(whole)
        elif not name.startswith("__anon"):
            kind = "function" if kind == "prototype" else kind
            yield f"{kind} {whole}{signature}{typeref.replace('typename:', ' : ')}"


def command_api(*words: str) -> Iterator[str]:
    command = [sys.executable, "-m", "headrace", *words, "--help"]
    page, name = subprocess.check_output(command, text=True), " ".join(["headrace", *words])
    for title, section in re.findall(r"^(\w+):\n((?:  .*\n)+)", page, re.MULTILINE):
        for place, entry in enumerate(re.findall(r"^  (\S+)", section, re.MULTILINE)):
            if title == "Subcommands":
                yield from command_api(*words, entry)
            elif title == "Positionals":
                yield f"{name} <{entry}> at {place}"
            else:
                yield from (f"{name} {flag}" for flag in entry.split(","))


APIS: dict[str, Callable[[], Iterator[str]]] = {
    "python": python_api,
    "cpp": cpp_api,
    "command": command_api,
}


def lost(recorded: list[str], current: list[str]) -> list[str]:
    """The lines that are gone, and the fields that have changed their order."""
    fields = iter(current)
    return [
        line for line in recorded if line not in (fields if line.startswith("member ") else current)
    ]


def main() -> str | None:
    for name, api in APIS.items():
        path, current = RECORDS / f"{name}.txt", list(api())
        if path.exists() and (gone := lost(path.read_text().splitlines(), current)):
            return "\n".join([f"Programs may use these, which the {name} API has lost:", *gone])
        path.write_text("".join(f"{line}\n" for line in current))
    return None


if __name__ == "__main__":
    sys.exit(main())
