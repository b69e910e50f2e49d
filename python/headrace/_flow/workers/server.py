"""A worker, apart from how it is reached."""

import time
from collections.abc import MutableMapping

import headrace
from headrace import _core
from headrace._flow.workers.blueprint import make_node
from headrace._flow.workers.pickling import error_frame, from_frame, pack, unpack
from headrace._flow.workers.protocol import Reply, Setup, Work
from headrace.errors import Error, NodeError

_NOT_INHERITED = (
    "HEADRACE_PROFILE",
    "PROFILING_MODE",
    "OMPI_",
    "PMIX_",
    "PMI_",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_PROCID",
    "MV2_COMM_WORLD_",
    "TORCHELASTIC_",
)
"""A worker's events go to its parent's profile, and it is not a rank of its parent's job."""


def adjust_environment(environment: MutableMapping[str, str], threads: int) -> None:
    for name in [name for name in environment if name.startswith(_NOT_INHERITED)]:
        del environment[name]
    environment["HEADRACE_THREADS"] = str(threads)
    # NumPy's and PyTorch's own pools would each take every core.
    environment.setdefault("OMP_NUM_THREADS", str(threads))


class Server:
    def __init__(self, label: str) -> None:
        self._label = label
        self._name = ""
        self._core: _core.WorkerFlow | None = None
        self._linger = 0.0

    def reply(self, question: Setup | Work) -> Reply:
        if isinstance(question, Setup):
            return self._set_up(question)
        core = self._core
        assert core is not None
        core.record(question.recording)
        if question.requests:
            core.accept([(id, unpack(frame, "input")) for id, frame in question.requests])
        if question.is_abandoned:
            core.abandon()
        arrived = time.monotonic_ns()
        made = core.collect(self._linger)
        answered = time.monotonic_ns()
        answers = [(is_part, node, pack(contents, "result")) for is_part, node, contents in made]
        return Reply(answers, core.report(), arrived, answered)

    def _set_up(self, setup: Setup) -> Reply:
        arrived = time.monotonic_ns()
        cause: BaseException | None = None
        try:
            self._start(setup)
        except NodeError as error:
            cause = error.cause if error.node == self._name else error
        except Exception as error:
            cause = error
        if cause is not None:
            is_part, node = False, ""
            return Reply([(is_part, node, error_frame(cause))], b"", arrived, time.monotonic_ns())
        report = self._core.report() if self._core else b""
        return Reply([], report, arrived, time.monotonic_ns())

    def _start(self, setup: Setup) -> None:
        if setup.version != headrace.__version__:
            raise Error(
                f"its worker has Headrace {headrace.__version__}, and this process "
                f"{setup.version}; install the same on every machine"
            )
        try:
            point, options = from_frame(setup.node)
        except ImportError as error:
            raise Error(
                f"its worker cannot import what it needs ({error}); install that there"
            ) from None
        self._name = options["name"]
        self._linger = setup.linger
        inputs = [_core.FlowData("") for _ in range(setup.inputs)]
        node = make_node(point, options).wire([*inputs])
        label = f"{self._name} {self._label}"
        self._core = _core.WorkerFlow(
            node, inputs, setup.queue_depth, setup.cache_dir, setup.key, label
        )
        self._core.record(setup.recording)
        self._core.start()

    def stop(self) -> None:
        if self._core is not None:
            self._core.stop()
