"""The futures that `FlowGraph.submit` gives."""

from __future__ import annotations

import sys
from concurrent.futures import Future
from typing import Any

from headrace import _core
from headrace._flow.functions import Header
from headrace._flow.results import Result


class _Completion:
    """Passes the outcome of a request on to its future. The core holds it until then."""

    def __init__(self, flow: _core.FlowGraph, future: Future[list[Result]]) -> None:
        # So that a flow is not dropped while somebody may wait for it.
        self._flow: _core.FlowGraph | None = flow
        self._future = future

    def __call__(self, request: _core.Request) -> None:
        # First, so that whoever is woken by the future can drop the flow at once.
        self._flow = None
        if not self._future.set_running_or_notify_cancel():
            return
        try:
            results = [Result(row) for row in request.take_rows()]
        except Exception as error:
            self._future.set_exception(error.with_traceback(None))
        else:
            self._future.set_result(results)


def _is_in_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and asyncio._get_running_loop() is not None


def submit(
    flow: _core.FlowGraph, values: tuple[Any, ...], timeout: float | None, header: Header | None
) -> Future[list[Result]]:
    # It stays pending until it is done, so it can be cancelled at any point of its way.
    future: Future[list[Result]] = Future()
    blocks = not _is_in_event_loop()
    request = flow.submit(values, timeout, header, blocks, _Completion(flow, future))

    def pass_on_cancel(done: Future[list[Result]]) -> None:
        if done.cancelled():
            request.cancel()

    future.add_done_callback(pass_on_cancel)
    return future
