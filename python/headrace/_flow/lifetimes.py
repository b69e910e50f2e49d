"""What the collector and the interpreter's exit do with flows and runs."""

import atexit
import concurrent.futures.thread  # noqa: F401 (its exit handler must be older than ours)
import contextlib
import functools
import gc
import itertools
import sys
import threading
import weakref

from headrace import _core
from headrace._engine.streams import finish_runs

_OLDEST_GENERATION = 2

_alive: weakref.WeakValueDictionary[int, _core.FlowGraph] = weakref.WeakValueDictionary()
_serials = itertools.count()
_exit_was_interrupted = threading.Event()


def track(flow: _core.FlowGraph) -> None:
    _alive[next(_serials)] = flow
    _register_before_executors("concurrent.futures.process" in sys.modules)
    if _around_collection not in gc.callbacks:
        gc.callbacks.append(_around_collection)


def _flows() -> list[_core.FlowGraph]:
    flows = [reference() for reference in _alive.valuerefs()]
    return [flow for flow in flows if flow is not None]


def _around_collection(phase: str, details: dict[str, int]) -> None:
    if details["generation"] != _OLDEST_GENERATION:
        return
    for flow in _flows():
        if phase == "start":
            flow.show_results()
        else:
            flow.hide_results()
    _core.collect()


def _may_wait() -> bool:
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    return not _exit_was_interrupted.is_set() and (not is_interrupted or hasattr(sys, "ps1"))


@atexit.register
def stop_all() -> None:
    flows = _flows()
    try:
        if _may_wait():
            # A run's callback may feed a flow, and a flow's function may launch a run.
            finish_runs()
            _core.await_dropped_flows()
            # A flow that feeds another is usually the newer one.
            for flow in reversed(flows):
                flow.wind_down()
            finish_runs()
    finally:
        for flow in flows:
            flow.cancel()
        for flow in flows:
            flow.join(1)


def _skips_atexit() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return False
    return bool(multiprocessing.get_start_method(allow_none=True) != "spawn")


def _stop_after(threads: list[threading.Thread]) -> None:
    for thread in threads:
        thread.join()
    stop_all()


def _finish_work_so_far() -> None:
    """Does the work so far while executors still take tasks. Flows stay open, since other threads
    and `atexit` handlers may yet use them."""
    if not _may_wait():
        return
    try:
        finish_runs(seconds_for_late_runs=0)
        _core.await_dropped_flows()
        for flow in reversed(_flows()):
            flow.await_answers()
    except KeyboardInterrupt:
        _exit_was_interrupted.set()
        raise
    if _skips_atexit():
        others = [thread for thread in threading.enumerate() if not thread.daemon]
        others.remove(threading.current_thread())
        if others:
            # An executor's threads end only after this handler, and Python waits for this one too.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=_stop_after, args=[others]).start()
        else:
            stop_all()


@functools.cache
def _register_before_executors(has_process_pools: bool) -> None:
    """Threading's exit handlers run backwards, before `atexit`'s, and in a child of
    `multiprocessing` too. The argument is only the cache's key: ours is registered again once
    process pools have theirs."""
    # It is refused once they have begun.
    with contextlib.suppress(RuntimeError):
        threading._register_atexit(_finish_work_so_far)  # type: ignore[attr-defined]


_register_before_executors("concurrent.futures.process" in sys.modules)
