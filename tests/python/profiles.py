"""Things to profile, and ways to read what that leaves."""

import csv
import json
import time

import numpy as np
from support import normal

import headrace as hr


def network(names=("conv", "bias", "relu"), size=16):
    """The first three nodes fuse. The two after them have no names."""
    graph = hr.Graph()
    x = graph.input("x", np.float32, ["n", 8, size, size])
    x = graph.op("Conv", x, normal(32, 8, 3, 3), name=names[0])
    x = graph.op("Relu", graph.op("Add", x, normal(32, 1, 1), name=names[1]), name=names[2])
    graph.output(graph.op("Softmax", graph.op("GlobalMaxPool", x), axis=1))
    return hr.Model(graph)


def pause(seconds):
    def wait(value):
        time.sleep(seconds)
        return value

    return wait


def pipeline(model, before=0.0, name="prepare", **model_options):
    value = hr.FlowNode(pause(before), name=name)(hr.FlowData("x"))
    value = hr.FlowNode(model, name="net", **model_options)(value)
    return hr.FlowGraph(hr.FlowNode(np.argmax, name="pick")(value), queue_depth=4)


def table(folder, name):
    (path,) = folder.glob(f"{name}_[0-9]*.csv")
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file, strict=True))
    assert all(None not in row and None not in row.values() for row in rows)
    return rows


def trace(folder):
    (path,) = folder.glob("msprof_*.json")
    return json.loads(path.read_text())


def record_as_stored(folder):
    """What tests/stored/trace_v1.json is a recording of."""
    with hr.profile(folder), pipeline(network()) as flow, hr.profile_range("two images"):
        list(flow.map([normal(1, 8, 16, 16)] * 2))
