"""Nodes on a Ray cluster of two nodes. `test_ray.py` runs this in a network namespace."""

import collections
import os
import signal
import socket
import time

import numpy as np
import pytest
import ray
from placements import Promises, is_running, shared_blocks
from ray._private.internal_api import memory_summary
from ray.cluster_utils import Cluster
from support import eventually, outcomes, single

import headrace as hr

NODE = {"num_cpus": 2, "object_store_memory": 200 << 20}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "use tools/loopback_only.sh"
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    cluster = Cluster()
    cluster.add_node(**NODE, include_dashboard=False)
    cluster.add_node(**NODE, resources={"camera": 1})
    ray.init(cluster.address)
    cluster.wait_for_nodes()
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture
def place():
    return "ray"


class TestOnRay(Promises):
    pass


def test_replicas_that_ask_for_nothing_are_dealt_out_evenly():
    with single(abs, place="ray", replicas=4) as flow:
        assert [result.values[0] for result in flow.map([-1])] == [1]
        alive = [
            actor for actor in ray._private.state.actors().values() if actor["State"] == "ALIVE"
        ]
        nodes = collections.Counter(actor["Address"]["NodeID"] for actor in alive)
    assert sorted(nodes.values()) == [2, 2]


def test_resources_choose_the_node():
    (owner,) = [node["NodeID"] for node in ray.nodes() if "camera" in node["Resources"]]

    def where(_):
        context = ray.get_runtime_context()
        return context.get_node_id(), context.get_assigned_resources()

    wanted = {"camera": 1, "CPU": 2}
    assert outcomes(single(where, place="ray", resources=wanted), [0]) == [(owner, wanted)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resources": {"GPU": 1}}, "1 GPU, but the Ray cluster has room for 0"),
        ({"resources": {"CPU": 3}}, "3 CPU, but the Ray cluster has room for 0"),
        ({"resources": {"camera": 1}, "replicas": 2}, "each of 2 replicas.*room for 1"),
    ],
)
def test_resources_that_the_cluster_lacks_are_refused(options, message):
    with pytest.raises(hr.Error, match=f'"greedy".*{message}.*ask for less'):
        outcomes(single(abs, name="greedy", place="ray", **options), [1])


def test_resources_that_others_hold_are_refused():
    with (
        single(abs, place="ray", resources={"camera": 1}),
        pytest.raises(hr.Error, match=r'"late".*only 0 camera'),
    ):
        outcomes(single(abs, name="late", place="ray", resources={"camera": 1}), [1])


def test_a_worker_and_then_a_node_are_killed_amid_ten_thousand_messages(cluster):
    def work(values):
        time.sleep(0.001)  # So that every replica is needed.
        return values[:1] * 2, os.getpid(), ray.get_runtime_context().get_node_id()

    (doomed,) = cluster.worker_nodes
    seen, workers, killed = [], set(), []
    with single(work, place="ray", replicas=3, outputs=3) as flow:
        for result in flow.map(np.full(2048, n, np.int32) for n in range(10_000)):
            doubled, pid, node = result.values
            seen.append((result.id, int(doubled[0])))
            workers.add(pid)
            if result.id > 2000 and not killed and node != doomed.node_id:
                os.kill(pid, signal.SIGKILL)
                killed.append("worker")
            if result.id > 4000 and killed == ["worker"] and node == doomed.node_id:
                cluster.remove_node(doomed, allow_graceful=False)
                killed.append("node")
    assert killed == ["worker", "node"]
    assert seen == [(n + 1, 2 * n) for n in range(10_000)]
    eventually(lambda: not any(map(is_running, workers)))
    assert shared_blocks() == []
    eventually(lambda: "Plasma memory usage 0 MiB, 0 objects" in memory_summary(stats_only=True))
