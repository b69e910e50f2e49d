"""Runs `on_ray.py`, and programs that start their own cluster, with no network but loopback."""

import sys

import pytest


@pytest.mark.timeout(900)
def test_on_a_cluster_of_two_nodes(isolated, root):
    tests = root / "tests/python/on_ray.py"
    done = isolated(sys.executable, "-m", "pytest", "-q", tests, cwd=root, timeout=880)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_local_cluster_is_started_without_usage_statistics(isolated, tmp_path):
    script = """
import os, headrace as hr
setting = lambda _: os.environ["RAY_USAGE_STATS_ENABLED"]
for _ in range(2):
    flow = hr.FlowGraph([hr.FlowNode(setting, place="ray")(hr.FlowData())])
    flow.feed(1)
    print(*flow.fetch().values)
"""
    done = isolated(sys.executable, "-c", script, cwd=tmp_path)
    assert (done.returncode, done.stdout.split()) == (0, ["0", "0"]), done.stderr
    assert "Traceback" not in done.stderr


def test_no_thread_stays_behind_once_ray_is_shut_down(isolated, tmp_path):
    script = """
import ray, headrace as hr
from headrace._flow.workers import ray_cluster
with hr.FlowGraph([hr.FlowNode(abs, place="ray")(hr.FlowData())]):
    thread = ray_cluster._connection_thread
ray.shutdown()
thread.join(30)
assert not thread.is_alive()
"""
    done = isolated(sys.executable, "-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
