"""Running a pipeline."""

from __future__ import annotations

import os
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any, Self, Unpack

from headrace import _core
from headrace._base.checks import cache_options, positive_count, seconds, whole_number
from headrace._lifetimes import watch
from headrace._readers import Reading
from headrace._sources import needs_own_thread
from headrace.errors import InputError, ModelError, NodeError
from headrace.functions import Header, HeaderFields, changed_header
from headrace.nodes import FlowData, FlowOperator, flattened

_NODE_STATS = ("processed", "failed", "skipped", "busy_s", "cache")
_QUEUE_STATS = ("depth", "high_water", "dropped", "wait_s")


class Result:
    """The answer to one fed message, or to one of its parts."""

    __slots__ = ("_header", "_values", "error", "id", "ids", "path", "skipped")

    id: int
    ids: list[int]
    """The members of the window that it came from, or else `id` alone."""
    path: list[int]
    """Its index among the parts of each generator above it, outermost first."""
    error: NodeError | None
    skipped: bool
    """It was filtered out or dropped on the way to every output."""

    def __init__(self, row: _core.Row) -> None:
        self.id, self._values, self.error, self.skipped, self.ids, self.path, self._header = row

    @property
    def values(self) -> list[Any]:
        """One per output, `None` where that output was skipped. Raises `error` if there is one."""
        if self.error is not None:
            raise self.error
        return self._values

    @property
    def header(self) -> Header:
        return Header(*self._header)

    def __repr__(self) -> str:
        outcome = (
            f"error={self.error!r}"
            if self.error
            else "skipped"
            if self.skipped
            else f"values={self._values!r}"
        )
        return f"Result(id={self.id}, {f'path={self.path}, ' if self.path else ''}{outcome})"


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
        fields = changed_header(Header(), header) if header else None
        return self._core.feed(self._port, values, seconds(timeout), fields)

    async def feed_async(
        self, *values: Any, timeout: float | None = None, **header: Unpack[HeaderFields]
    ) -> int:
        """`feed` for asyncio. If it is cancelled, nothing was fed."""
        from headrace._asyncio import retry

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
        from headrace._asyncio import retry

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

    Leaving the block finishes all that was fed, and an exception cancels it. Both wait for the
    threads to end.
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
        watch(self._core)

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
        watch(flow._core)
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
            del (
                items,
                source,
                values,
                mapping,
            )  # Now, and not when a traceback lets go of this frame.
            if reading:
                reading.await_end()
            _core.collect()

    def input(self, index: int) -> Input:
        return Input(self._core, index)

    def output(self, index: int) -> Output:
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
