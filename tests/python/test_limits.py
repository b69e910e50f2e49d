"""Each limit of docs/limits.md. A file past one is refused, with little memory and little time."""

import io
import itertools
import json
import struct
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from support import make_model, node, spec
from tflite_files import fed, one_operator

import headrace as hr

CAPPED = """
import resource
from headrace._command import main
resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
os.dup2(1, 2)
sys.argv[1:] = {}
try:
    print(main())
except SystemExit as end:
    print(end.code)
"""


def of_nodes(*nodes, shape=(1,), opset=27, **weights):
    return make_model(nodes, [spec("x", shape)], [spec("y", [1])], weights, opset)


def expanded(*sizes):
    return of_nodes(node("Expand", ["x", "to"], ["y"]), to=sizes)


def nested_branches(depth):
    graphs = [hr.Graph()]
    x, yes = graphs[0].input("x", np.float32, [1]), graphs[0].constant(np.array(True))
    for _ in range(depth):
        graphs.append(graphs[-1].subgraph())
    graphs[-1].output(graphs[-1].op("Neg", x))
    for outer, inner in reversed(list(itertools.pairwise(graphs))):
        (otherwise := outer.subgraph()).output(x)
        outer.output(outer.op("If", yes, then_branch=inner, else_branch=otherwise))
    with tempfile.NamedTemporaryFile() as file:
        graphs[0].save(file.name)
        return Path(file.name).read_bytes()


def nested_functions(depth, calls, **attributes):
    """Each function calls the one below it so many times."""
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]
    functions = []
    for level in range(depth + 1):
        op, more = (f"F{level - 1}", {"domain": "own"}) if level else ("Neg", attributes)
        body = [node(op, [f"v{i}"], [f"v{i + 1}"], **more) for i in range(calls)]
        functions.append(
            helper.make_function("own", f"F{level}", ["v0"], [f"v{calls}"], body, opsets)
        )
    call = node(f"F{depth}", ["x"], ["y"], domain="own")
    return make_model(
        [call], [spec("x", [1])], [spec("y", [1])], opset_imports=opsets, functions=functions
    )


def cell_with_a_clip(steps):
    weights = np.ones((1, 1, 1), np.float32)
    return of_nodes(node("RNN", ["x", "w", "w"], ["y"], clip=1.0), shape=(steps, 1, 1), w=weights)


def archive(name, claims, padding=0):
    """Its one entry says that it unpacks to so many bytes."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as file:
        file.writestr(name, bytes(padding))
        file.filelist[0].file_size = claims
    return packed.getvalue()


def array_file(shape):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header


def pipeline(**node):
    nodes = [{"name": "n", "inputs": ["x"], **node}]
    return json.dumps({"version": 1, "inputs": ["x"], "nodes": nodes, "outputs": ["n"]}).encode()


def subgraph_that_calls_itself():
    file = one_operator("NEG", fed(np.float32([1])))
    inner = file.subgraph()
    inner.outputs()
    for graph in [file, inner]:
        graph.op("CALL_ONCE", out=[], init_subgraph_index=1)
    return file.bytes()


def as_bytes(made):
    return made if isinstance(made, bytes) else made.SerializeToString()


RUN, READ = ["bench", "file", "--runs=1"], ["run", "any.onnx", "file", "--json"]
FLOW = ["inspect", "file.json"]
CASES = {
    "rank": (RUN, lambda: expanded(*[1] * 17), "17 axes; the limit is 16"),
    "elements": (RUN, lambda: expanded(2**24, 2**25), "the limit is 2^48 elements"),
    "memory": (RUN, lambda: expanded(2**31), "out of memory: 8192 MiB"),
    "a list of sizes": (
        RUN,
        lambda: of_nodes(
            node("Range", ["a", "b", "c"], ["r"]),
            node("Reshape", ["x", "r"], ["y"]),
            a=0,
            b=2**28,
            c=1,
        ),
        "must be a short list",
    ),
    "parts of an empty tensor": (
        RUN,
        lambda: of_nodes(
            node("SplitToSequence", ["x"], ["s"]),
            node("ConcatFromSequence", ["s"], ["y"], axis=0),
            shape=(2**40, 0),
        ),
        "out of memory",
    ),
    "subgraphs": (RUN, lambda: nested_branches(33), "nested more than 32 deep"),
    "depth of functions": (RUN, lambda: nested_functions(65, 1), "more than 64 calls deep"),
    "nodes of functions": (
        RUN,
        lambda: nested_functions(20, 10),
        "expand to more than 1048576 nodes",
    ),
    "bytes of functions": (
        RUN,
        lambda: nested_functions(4, 10, junk="a" * 10**6),
        "expand to more than 1 GiB",
    ),
    "unrolled cells": (RUN, lambda: cell_with_a_clip(10**6), "more than 1048576 operations"),
    "TFLite's calls": (RUN, subgraph_that_calls_itself, "more than 32 deep"),
    "an archive": (READ, lambda: archive("x.npy", 2**37), "unpacks to more than 64 GiB"),
    "a package": (RUN, lambda: archive("metadata/MANIFEST", 2**37), "unpacks to more than 64 GiB"),
    "an archive that lies": (READ, lambda: archive("x.npy", 2**31), "cut off or damaged"),
    "an entry's memory": (READ, lambda: archive("x.npy", 2**32, 5 << 20), "out of memory"),
    "an array's header": (READ, lambda: array_file((2**40,)), "it is cut off"),
    "rows of an empty array": (READ, lambda: array_file((2**40, 0)), "out of memory"),
    "depth of JSON": (FLOW, lambda: b"[" * 10**6, "nested more than 64 deep"),
    "keys of JSON": (
        FLOW,
        lambda: json.dumps(dict.fromkeys(range(10**5))).encode(),
        "more than 32768 keys",
    ),
    "pipeline files": (FLOW, lambda: pipeline(flow="file.json"), "nested more than 16 deep"),
}


@pytest.mark.parametrize("case", CASES)
def test_past_a_limit(case, python, tmp_path):
    arguments, make, message = CASES[case]
    content = as_bytes(make())
    for name in ["file", "file.json"]:
        (tmp_path / name).write_bytes(content)
    any_shape = make_model([node("Neg", ["x"], ["y"])], [spec("x")], [spec("y")])
    (tmp_path / "any.onnx").write_bytes(any_shape.SerializeToString())
    *errors, status = python(CAPPED.format(arguments), HEADRACE_THREADS="2").splitlines()
    assert status == "1" and message in errors[0], errors


@pytest.mark.parametrize(
    ("make", "sign"),
    [
        (lambda: expanded(*[1] * 16), 1),
        (lambda: nested_branches(32), -1),
        (lambda: nested_functions(62, 1), -1),
        (lambda: nested_functions(3, 10), 1),
    ],
)
def test_within_a_limit(make, sign):
    assert hr.Model(as_bytes(make())).run([[3.0]])[0].item() == 3 * sign
