"""Running a pipeline."""

from __future__ import annotations

import os
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Self, Unpack

from headrace import _core
from headrace._base.checks import cache_options, positive_count, seconds, whole_number
from headrace._flow import futures
from headrace._flow.functions import Header, HeaderFields, changed_header
from headrace._flow.lifetimes import track
from headrace._flow.nodes import FlowData, FlowOperator, flattened
from headrace._flow.readers import Reading
from headrace._flow.results import Result
from headrace._flow.sources import needs_own_thread
from headrace.errors import InputError, ModelError, NodeError

_NODE_STATS = ("processed", "failed", "skipped", "busy_s", "cache")
_QUEUE_STATS = ("depth", "high_water", "dropped", "wait_s")


def _header_of(fields: HeaderFields) -> Header | None:
    return changed_header(Header(), fields) if fields else None


class _Feeder:
    _core: _core.FlowGraph
    _port: int | None = None

    def feed(
        self, *values: Any, timeout: float | None = None, **header: Unpack[HeaderFields]
    ) -> int:
        """Takes one value per input, all or none, and gives their id. Waits while the flow is full.

        Buffers and containers are copied, apart from read-only arrays, so they may be reused.
        """
        if self._port is not None and len(values) != 1:
            raise InputError(f"one input takes one value, but got {len(values)}")
        return self._core.feed(self._port, values, seconds(timeout), _header_of(header))

    async def feed_async(
        self, *values: Any, timeout: float | None = None, **header: Unpack[HeaderFields]
    ) -> int:
        """`feed` for asyncio. If it is cancelled, nothing was fed."""
        from headrace._flow.event_loop import retry

        return await retry(
            self._core, lambda: self.feed(*values, timeout=0, **header), seconds(timeout)
        )

    def close(self) -> None:
        """Ends the stream. Everything accepted is finished, part-filled batches and windows too."""
        self._core.close(self._port)


class _Fetcher:
    _core: _core.FlowGraph
    _port: int | None = None

    def fetch(self, timeout: float | None = None) -> Result | None:
        """The next result of `feed`, in order. `None` once the flow is drained or cancelled."""
        row = self._core.fetch(self._port, seconds(timeout))
        return None if row is None else Result(row)

    async def fetch_async(self, timeout: float | None = None) -> Result | None:
        """`fetch` for asyncio. If it is cancelled, no result is lost."""
        from headrace._flow.event_loop import retry

        return await retry(self._core, lambda: self.fetch(0), seconds(timeout))

    def __iter__(self) -> Iterator[Result]:
        return iter(self.fetch, None)

    async def __aiter__(self) -> AsyncIterator[Result]:
        while (result := await self.fetch_async()) is not None:
            yield result


class Input(_Feeder):
    """One input of a flow, fed on its own. Its n-th value has id n."""

    def __init__(self, core: _core.FlowGraph, index: int) -> None:
        self._core = core
        self._port = whole_number("the input's index", index, 0, core.input_count() - 1)


class Output(_Fetcher):
    """One output of a flow, fetched on its own."""

    def __init__(self, core: _core.FlowGraph, index: int) -> None:
        self._core = core
        self._port = whole_number("the output's index", index, 0, core.output_count() - 1)


class FlowGraph(_Feeder, _Fetcher):
    """A pipeline, used either whole or by ports. It starts on entering, or at the first feed.

    Leaving the block finishes all that was fed or submitted, and an exception cancels it. Both
    wait for the threads to end.
    """

    def __init__(
        self,
        outputs: FlowOperator | Sequence[FlowOperator],
        *,
        inputs: Sequence[FlowData] | None = None,
        queue_depth: int = 128,
        cache_dir: str | os.PathLike[str] | None = None,
        key: str | None = None,
    ) -> None:
        listed = [data._core for data in flattened([inputs or []])]
        data = [core for core in listed if isinstance(core, _core.FlowData)]
        if len(data) < len(listed):
            raise ModelError("the inputs of a flow must all be FlowData")
        self._outputs = flattened([outputs])
        self._core = _core.FlowGraph.build(
            [output._core for output in self._outputs],
            data,
            positive_count("queue_depth", queue_depth),
            *cache_options(cache_dir, key),
        )
        self._core.keep(self._outputs)
        track(self._core)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        key: str | None = None,
    ) -> Self:
        """Reads a pipeline file. That runs the code which the file names."""
        flow = cls.__new__(cls)
        flow._core = _core.FlowGraph.load(path, *cache_options(cache_dir, key))
        flow._outputs = []
        track(flow._core)
        return flow

    def __enter__(self) -> Self:
        try:
            self._core.start()
        except NodeError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        kind = exception[0] if exception else None
        if kind is None:
            try:
                self._core.finish()
            except BaseException as interruption:
                self.__exit__(type(interruption))
                raise
        else:
            self._core.cancel()
        # After Ctrl-C, a function that is stuck must not need a second one.
        self._core.join(1 if kind is KeyboardInterrupt else None)

    async def __aenter__(self) -> Self:
        import asyncio

        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *exception: object) -> None:
        import asyncio

        if any(exception):
            self._core.cancel()
        try:
            await asyncio.to_thread(self.__exit__, *exception)
        except BaseException:
            self._core.cancel()
            raise

    def submit(
        self, *values: Any, timeout: float | None = None, **header: Unpack[HeaderFields]
    ) -> Future[list[Result]]:
        """For many callers that share the flow: gives a future of this message's results alone.

        It is done as soon as they are, whatever older messages do. Cancelling it drops the work
        that has not begun. So does `timeout`, after which it has a `TimeoutError`.

        The call waits while the flow is full. In an event loop it returns at once instead, and the
        message waits in line.
        """
        return futures.submit(self._core, values, seconds(timeout), _header_of(header))

    def _as_values(self, item: Any) -> tuple[Any, ...]:
        if not isinstance(item, tuple | list):
            found = type(item).__name__
            raise InputError(f"with several inputs each item is a tuple, but this one is a {found}")
        return tuple(item)

    def map(self, items: Iterable[Any]) -> Iterator[Result]:
        """Feeds `items` as results are asked for, and gives the results of just those.

        With several inputs, each item is a tuple. A source that may block is read on another
        thread. At the end it flushes batches and windows, and the flow stays usable. If it is
        dropped early, what it has in flight is skipped.
        """
        source = iter(items)
        pack = None if self._core.input_count() == 1 else self._as_values
        reading = Reading(source) if needs_own_thread(items, source) else None
        if reading:
            values = reading.items(source, pack)
        else:
            values = (pack(item) if pack else (item,) for item in source)
        # The collector cannot see what the core holds, and the source may lead back to this map.
        mapping = self._core.map(weakref.proxy(values), reading.launch if reading else None)
        try:
            while (row := mapping.next()) is not None:
                yield Result(row)
        finally:
            if reading:
                reading.drop(source, values)
            # Now, and not when a traceback lets go of this frame.
            del items, source, values, mapping
            if reading:
                reading.await_end()
            _core.collect()

    def input(self, index: int) -> Input:
        """A port that is fed and closed apart from the other inputs."""
        return Input(self._core, index)

    def output(self, index: int) -> Output:
        """A port that is fetched apart from the other outputs."""
        return Output(self._core, index)

    def cancel(self) -> int:
        """Stops now, wakes all who wait, and gives the number of ids that stay unanswered."""
        return self._core.cancel()

    def stats(self) -> dict[str, dict[str, dict[str, Any]]]:
        """Counts and times for each node and each queue. A queue is named for its reader."""
        rows = self._core.stats()
        return {
            kind: {name: dict(zip(keys, row, strict=True)) for name, row in rows[kind].items()}
            for kind, keys in (("nodes", _NODE_STATS), ("queues", _QUEUE_STATS))
        }
