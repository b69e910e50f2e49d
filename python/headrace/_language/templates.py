"""Renders chat templates as Transformers does, in a sandbox, since they come with a model."""

import datetime
import functools
import json
import sys
import time
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.runtime
import jinja2.sandbox

from headrace.errors import InputError, ModelError

MOST_SECONDS = 10
# Of a repeated value, and of the text beyond what the template is given.
MOST_ITEMS = 1 << 24
MOST_BITS = 1 << 12


class _GenerationBlock(jinja2.ext.Extension):
    """`{% generation %}` marks an answer for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(jinja2.sandbox.ImmutableSandboxedEnvironment):
    """Also refuses huge products and powers, which the time limit could not interrupt."""

    intercepted_binops = frozenset(["*", "**"])

    def call_binop(
        self, context: jinja2.runtime.Context, operator: str, left: Any, right: Any
    ) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length()
            is_too_large = bits > MOST_BITS
        else:
            sizes = [len(x) if isinstance(x, Sized) else x for x in (left, right)]
            is_too_large = all(isinstance(x, int) for x in sizes) and (
                sizes[0] * sizes[1] > MOST_ITEMS
            )
        if is_too_large:
            raise OverflowError("it makes a value that is too large")
        return super().call_binop(context, operator, left, right)


def _refuse(message: str) -> NoReturn:
    raise InputError(f"the model's chat template refuses these messages: {message}")


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@functools.lru_cache(maxsize=8)
def _compile(source: str) -> jinja2.Template:
    sandbox = _Sandbox(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationBlock]
    )
    sandbox.filters["tojson"] = _to_json
    sandbox.globals["raise_exception"] = _refuse
    sandbox.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    return sandbox.from_string(source)


@contextmanager
def _time_limit() -> Iterator[None]:
    """Jinja has no limit of its own, and a signal would reach only the main thread."""
    deadline = time.monotonic() + MOST_SECONDS

    def check(*_: Any) -> Any:
        if time.monotonic() > deadline:
            raise TimeoutError(f"it did not end within {MOST_SECONDS} seconds")
        return check

    previous = sys.gettrace()
    sys.settrace(check)
    try:
        yield
    finally:
        sys.settrace(previous)


def render(source: str, variables: str) -> str:
    parts, room = [], MOST_ITEMS + 2 * len(variables)
    try:
        template = _compile(source)
        with _time_limit():
            for part in template.generate(json.loads(variables)):
                parts.append(part)
                room -= len(part)
                if room < 0:
                    raise OverflowError("its text is too long")
    except InputError:
        raise
    except Exception as error:
        raise ModelError(f"the model's chat template is damaged: {error}") from error
    return "".join(parts)
