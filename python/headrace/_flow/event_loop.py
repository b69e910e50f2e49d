"""Waiting on a flow from an event loop, with no helper thread. Importing asyncio is slow, so this
module is loaded on first use."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import TypeVar

from headrace import _core
from headrace.errors import WaitTimeoutError

T = TypeVar("T")


async def retry(flow: _core.FlowGraph, attempt: Callable[[], T], timeout: float | None) -> T:
    """Repeats `attempt`, which does not wait, whenever the flow has news."""
    # Even if there is no need to wait, other tasks get to run, and before anything is taken.
    await asyncio.sleep(0)
    with contextlib.suppress(WaitTimeoutError):
        return attempt()
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    loop = asyncio.get_running_loop()
    waker = _core.Waker()
    has_news = asyncio.Event()
    loop.add_reader(waker.fileno(), has_news.set)
    try:
        while True:
            has_news.clear()
            waker.arm(flow)
            try:
                return attempt()
            except WaitTimeoutError as error:
                if time.monotonic() >= deadline:
                    raise WaitTimeoutError(str(error).replace(" 0 s", f" {timeout} s", 1)) from None
            time_left = None if timeout is None else deadline - time.monotonic()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(time_left):
                    await has_news.wait()
    finally:
        loop.remove_reader(waker.fileno())
