"""A worker in a process of its own on this machine."""

import contextlib
import ctypes
import os
import select
import signal
import socket
import subprocess
import sys

from headrace import _core
from headrace._flow.workers.protocol import POLL_SECONDS, Reply, Setup, Work, WorkerDiedError
from headrace._flow.workers.server import Server, adjust_environment
from headrace._flow.workers.shared_memory import Channel

_PR_SET_PDEATHSIG = 1
# A fresh interpreter: a fork would copy the locks of other threads, and the program's main module
# is not run again.
_BOOTSTRAP = """
import sys
end, parent, *sys.path[:] = sys.argv[1:]
from headrace._flow.workers.process import serve
serve(int(end), int(parent))
"""


def _describe_exit(code: int) -> str:
    if code < 0:
        return f"by signal {-code} ({signal.strsignal(-code)})"
    return f"with status {code}"


class ProcessConnection:
    """The worker is killed when the thread that made this ends."""

    def __init__(self, threads: int) -> None:
        environment = dict(os.environ)
        adjust_environment(environment, threads)
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        ours.setblocking(True)
        self._channel = Channel(ours, zero_copy=False)
        paths = [str(path) for path in sys.path]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-uc", _BOOTSTRAP, str(theirs.fileno()), str(os.getpid()), *paths],
                stdin=subprocess.DEVNULL,
                # The command keeps standard output for results.
                stdout=2 if sys.stdout is sys.stderr else None,
                env=environment,
                pass_fds=[theirs.fileno()],
                # Ctrl-C is the parent's to handle.
                process_group=0,
            )
        self._readable = select.poll()
        self._readable.register(ours, select.POLLIN)

    def ask(self, question: Setup | Work) -> Reply:
        self._channel.write(question)
        try:
            self._channel.notify()
            # Its own children may hold the socket open after it has gone.
            while not self._readable.poll(1000 * POLL_SECONDS):
                _core.check_cancelled()
                if self.has_died():
                    raise EOFError
            reply: Reply = self._channel.receive()
        except (EOFError, ConnectionError):
            self.close(grace=1)
            how = _describe_exit(self._process.returncode)
            raise WorkerDiedError(f"(process {self._process.pid}) ended {how}") from None
        return reply

    def has_died(self) -> bool:
        return self._process.poll() is not None

    def close(self, grace: float) -> None:
        # Closing alone would not do where a fork of this process holds the socket too.
        with contextlib.suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)
        self._channel.close()
        try:
            self._process.wait(grace)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def serve(descriptor: int, parent: int) -> None:
    # This works even while a function holds the GIL.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        return
    os.set_inheritable(descriptor, False)
    end = socket.socket(fileno=descriptor)
    end.setblocking(True)
    channel = Channel(end, zero_copy=True)
    server = Server(f"in process {os.getpid()}")
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            channel.write(server.reply(channel.receive()))
            _core.collect()
            channel.notify()
    server.stop()
