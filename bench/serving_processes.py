"""Starts Headrace's server or a peer's, on loopback, for the length of a block."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import llama_cpp_peer
from serving_client import DATATYPES, Inputs

ENVIRONMENT = Path(__file__).parents[1] / ".venv"
PEERS = ENVIRONMENT / "servers"
PEER_CODE = Path(__file__).with_name("peer_servers")
PEER_PACKAGES = PEERS / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Running:
    port: int
    process: subprocess.Popen[bytes]


@dataclass(frozen=True)
class PeerSettings:
    """How a peer shares the cores. Each instance is a process with a session of its own."""

    instances: int
    spins: bool = True
    max_batch: int = 1

    def environment(self, model: Path) -> dict[str, str]:
        return {
            "PEER_MODEL": str(model.resolve()),
            "PEER_THREADS": str(max(CORES // self.instances, 1)),
            "PEER_SPINS": str(int(self.spins)),
            "PYTHONPATH": str(PEER_CODE),
        }

    def __str__(self) -> str:
        threads = f"{self.instances} x {CORES // self.instances} threads"
        return f"{threads}, batch {self.max_batch}{'' if self.spins else ', no spinning'}"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_ready(url: str) -> bool:
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError:
        return False
    return True


@contextlib.contextmanager
def started(
    command: Sequence[str | Path],
    port: int,
    health: str = "/v2/health/ready",
    environment: Mapping[str, str] | None = None,
) -> Iterator[Running]:
    variables = {**os.environ, **(environment or {})}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, env=variables, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + 120
            while not is_ready(f"http://127.0.0.1:{port}{health}"):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    sys.exit(f"{command[0]} did not start:\n{log.read().decode()}")
                time.sleep(0.1)
            yield Running(port, process)
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()


def headrace(*arguments: str | Path) -> contextlib.AbstractContextManager[Running]:
    port = free_port()
    return started([ENVIRONMENT / "bin/headrace", "serve", *arguments, "--port", str(port)], port)


def fastapi(model: Path, settings: PeerSettings) -> contextlib.AbstractContextManager[Running]:
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --workers {settings.instances} --no-access-log"
    command = [str(PEERS / "bin/uvicorn"), "fastapi_app:app", *options.split()]
    return started(command, port, environment=settings.environment(model))


def triton_config(inputs: Inputs, outputs: Inputs, settings: PeerSettings) -> str:
    lines = ['backend: "python"', f"max_batch_size: {settings.max_batch}"]
    lines.append(f"instance_group {{ count: {settings.instances} kind: KIND_CPU }}")
    lines += ["dynamic_batching { }"] if settings.max_batch > 1 else []
    for role, arrays in [("input", inputs), ("output", outputs)]:
        for name, array in arrays.items():
            datatype, dims = DATATYPES[array.dtype.name], list(array.shape[1:])
            lines.append(f'{role} {{ name: "{name}" data_type: TYPE_{datatype} dims: {dims} }}')
    return "\n".join(lines)


@contextlib.contextmanager
def triton(
    model: Path, inputs: Inputs, outputs: Inputs, settings: PeerSettings
) -> Iterator[Running]:
    """The wheel's own server, without the further process that PyTriton would put behind it."""
    server = PEER_PACKAGES / "pytriton" / "tritonserver"
    stub = server / "python_backend_stubs" / sysconfig.get_python_version()
    libraries = f"{PEER_PACKAGES / 'nvidia_pytriton.libs'}:{sysconfig.get_config_var('LIBDIR')}"
    environment = settings.environment(model) | {"LD_LIBRARY_PATH": libraries}
    environment["PATH"] = f"{PEERS / 'bin'}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as scratch:
        folder, backends = Path(scratch, "repository/model"), Path(scratch, "backends")
        (folder / "1").mkdir(parents=True)
        (folder / "config.pbtxt").write_text(triton_config(inputs, outputs, settings))
        shutil.copy(PEER_CODE / "triton_model.py", folder / "1/model.py")
        shutil.copy(PEER_CODE / "sessions.py", folder / "1")
        shutil.copytree(server / "backends", backends)
        shutil.copy(stub / "triton_python_backend_stub", backends / "python")
        port = free_port()
        command = [str(server / "bin/tritonserver"), f"--model-repository={folder.parent}"]
        command += [f"--backend-directory={backends}", "--exit-timeout-secs=1"]
        command += ["--http-address=127.0.0.1", f"--http-port={port}"]
        command += [
            f"--allow-{part}=false" for part in ["grpc", "metrics", "sagemaker", "vertex-ai"]
        ]
        with started(command, port, environment=environment) as running:
            yield running


def llama_server(
    model: Path, chats: int, *, flash: bool
) -> contextlib.AbstractContextManager[Running]:
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --threads {CORES} --parallel {chats}"
    options += f" --ctx-size {512 * chats} --flash-attn {'on' if flash else 'off'}"
    program = llama_cpp_peer.PROGRAMS / "llama-server"
    return started([program, "--model", model, *options.split()], port, "/health")
