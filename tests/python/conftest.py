import os
import subprocess
import sys
import textwrap
from pathlib import Path

import hypothesis
import pytest

import headrace as hr

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="use a real GPU, not the emulator")
    parser.addoption("--device", default="cpu", help="for the models of tests that name none")
    parser.addoption("--executor", default="linear", help="likewise")


def pytest_configure(config):
    emulator = config.rootpath / "build/release/tests/libheadrace_cuda_emulator.so"
    os.environ["HEADRACE_CUDA_MODULE"] = "" if config.getoption("--gpu") else str(emulator)
    for kind in [hr.Model, hr.Trainer]:
        kind.__init__.__kwdefaults__ |= {o: config.getoption(o) for o in ["device", "executor"]}


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def cpp_examples(root, tmp_path_factory):
    """The C++ examples, built against the installed package as a user would."""
    build = tmp_path_factory.mktemp("examples")
    package = f"-Dheadrace_DIR={hr.get_library_dir()}/cmake/headrace"
    subprocess.run(
        ["cmake", "-S", root / "examples/cpp", "-B", build, "-GNinja", package], check=True
    )
    subprocess.run(["cmake", "--build", build], check=True)
    return build


@pytest.fixture
def python(tmp_path):
    """Runs a script in a process of its own, which must end cleanly. Gives what it printed."""

    def run(script, *, warning=None, **environment):
        prelude = "import os, signal, sys, threading, time, numpy as np, headrace as hr\n"
        # A background job inherits that Ctrl-C is ignored.
        prelude += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        # Since 3.12, Python warns of each fork beside threads, which some tests do on purpose.
        done = subprocess.run(
            [sys.executable, "-Wignore:This process", "-c", prelude + textwrap.dedent(script)],
            cwd=tmp_path,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **environment},
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        lines = done.stderr.splitlines()
        assert [line for line in lines if warning is None or warning not in line] == []
        assert warning is None or lines
        return done.stdout.strip()

    return run


@pytest.fixture
def command(tmp_path):
    def run(*arguments, status=0, stdin="", **environment):
        program = Path(sys.executable).with_name("headrace")
        done = subprocess.run(
            [program, *arguments],
            cwd=tmp_path,
            input=stdin,
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def isolated(root):
    """Runs a command in a network namespace that has only loopback."""
    wrapper = root / "tools/loopback_only.sh"
    trial = subprocess.run([wrapper, "true"], capture_output=True, text=True, check=False)
    if trial.returncode != 0:
        pytest.skip(f"no network namespace can be made here: {trial.stderr.strip()}")

    def run(*arguments, timeout=100, **options):
        return subprocess.run(
            [wrapper, *arguments], capture_output=True, text=True, timeout=timeout, **options
        )

    return run
