"""Using the Graph Engine API from programs that are built against the package, and from Python."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

import headrace as hr
import headrace.dataflow as df

WAIT = 20_000


@pytest.fixture(autouse=True)
def engine(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """A module that imports this runs each test in a folder and an engine of its own."""
    monkeypatch.chdir(tmp_path)
    df.init({})
    yield
    df.finalize()


def answers(
    graph: df.FlowGraph, data: df.FlowData, *values: Any, count: int | None = None
) -> list[tuple[list[Any], int]]:
    """Fetches `count` results, or one for each value."""
    for value in values:
        assert graph.feed({data: value}) == 0
    return [graph.fetch(timeout=WAIT) for _ in range(count or len(values))]


def build(source, program, library, *flags):
    folder = hr.get_library_dir()
    strict = ["-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{hr.get_include()}"]
    command = ["g++", *strict, *flags, source, "-o", program, f"-L{folder}", f"-l{library}"]
    subprocess.run([*command, f"-Wl,-rpath,{folder}"], check=True)
    return program


def run(*command, cwd, status=0, **environment):
    environment = {**os.environ, "XDG_CACHE_HOME": str(cwd / "user cache"), **environment}
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stderr
    return done
