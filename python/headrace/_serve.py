"""Serving over the network."""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from headrace import _core
from headrace._base.checks import file_path, optional, positive_count, real_number, whole_number
from headrace._engine.model import Model
from headrace._flow.graph import FlowGraph
from headrace._language.arguments import checked_text
from headrace._language.model import LanguageModel
from headrace.errors import Error, InputError

PathLike = str | os.PathLike[str]
Servable = PathLike | Model | FlowGraph | LanguageModel


class Server:
    """What `serve` gives. It runs until it is closed, or the interpreter exits."""

    url: str
    """Such as `http://127.0.0.1:8000`."""
    grpc_address: str | None
    """Such as `127.0.0.1:8001`, if there is a `grpc_port`."""

    def __init__(self, core: _core.Server, sources: list[Any]) -> None:
        self._core = core
        self._sources = sources
        self._is_closed = threading.Event()
        self.url = core.url()
        self.grpc_address = core.grpc_address()
        # This also keeps the server alive. It runs before the flows are wound down.
        atexit.register(self.close)

    def close(self) -> None:
        """Refuses new requests, and answers all that were accepted. Ctrl-C cancels those."""
        try:
            self._core.stop()
        except Error:
            raise
        except BaseException:
            self._core.cancel()
            raise
        atexit.unregister(self.close)
        self._sources = []
        self._is_closed.set()

    def wait(self) -> None:
        """Serves until SIGTERM, Ctrl-C or another thread's `close`, and then closes."""
        with _catching_sigterm() as caught:
            with contextlib.suppress(KeyboardInterrupt):
                while not caught and not self._is_closed.wait(0.1):
                    pass
            self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@contextlib.contextmanager
def _catching_sigterm() -> Iterator[list[int]]:
    caught: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield caught
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: caught.append(number))
    try:
        yield caught
    finally:
        signal.signal(signal.SIGTERM, previous)


def _named(models: Any) -> list[tuple[str, Any]]:
    if isinstance(models, Mapping):
        if "" in models:
            raise InputError("a model's name must not be empty")
        return [(checked_text("a model's name", name), model) for name, model in models.items()]
    paths = models if isinstance(models, list | tuple) else [models]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError('all but paths need a name, as in hr.serve({"name": model})')
    return [("", path) for path in paths]


def _native(source: Any) -> Any:
    if isinstance(source, Model | FlowGraph | LanguageModel):
        return source._core
    if not isinstance(source, str | os.PathLike):
        found = type(source).__name__
        raise InputError(f"a path, Model, FlowGraph or LanguageModel can be served, not a {found}")
    return file_path("a model", source)


def _port(name: str, value: Any) -> int:
    return whole_number(name, value, 0, 65535)


def serve(
    models: Mapping[str, Servable] | PathLike | list[PathLike],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    grpc_port: int | None = None,
    api_key: str | None = None,
    allowed_hosts: Iterable[str] = (),
    max_request_bytes: int = 64 << 20,
    max_queue: int = 256,
    client_timeout: float = 20,
) -> Server:
    """Answers Triton's and OpenAI's clients, on threads of its own, and returns once it is ready.

    Port 0 takes a free one. A `host` other than loopback needs `api_key`, which defaults to
    `HEADRACE_API_KEY`. `max_queue` is the most open requests to one model, and `client_timeout`
    the seconds for which a client may stall.
    """
    names = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
    settings = {
        "host": checked_text("host", host),
        "port": _port("port", port),
        "grpc_port": optional(_port, "grpc_port", grpc_port),
        "api_key": optional(checked_text, "api_key", api_key),
        "allowed_hosts": [checked_text("an allowed host", name) for name in names],
        "max_request_bytes": positive_count("max_request_bytes", max_request_bytes),
        "max_queue": positive_count("max_queue", max_queue),
        "client_timeout": real_number("client_timeout", client_timeout),
    }
    named = _named(models)
    core = _core.Server.open([(name, _native(source)) for name, source in named], settings)
    return Server(core, [source for _, source in named])
