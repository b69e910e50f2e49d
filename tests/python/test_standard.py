"""The ONNX standard's own cases, for every operator that Headrace lists."""

import functools
import json
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from support import load

import headrace as hr

# What a listed operator may still be refused for, by a part of the error's message.
REFUSALS = {
    "type string|type float8|type u?int4|type float4|type number": "element types without a DType",
    "runtimes disagree": "the standard's case differs from PyTorch and ONNX Runtime",
    "bfloat16": "NumPy has no such type",
    "not declared as a tensor": "sequences and optionals",
    "training mode|supports only the first": "training, and MaxPool's indices",
}


@functools.cache
def cases():
    listed = subprocess.check_output([sys.executable, "-m", "headrace", "ops", "--json"])
    supported = {row["name"] for row in json.loads(listed)}
    with warnings.catch_warnings(action="ignore"):
        return [
            c for c in collect_testcases() if {n.op_type for n in c.model.graph.node} <= supported
        ]


def as_arrays(values):
    return [
        numpy_helper.to_array(v) if isinstance(v, TensorProto) else np.asarray(v) for v in values
    ]


@pytest.mark.parametrize("case", cases(), ids=lambda case: case.name)
def test_case(case):
    try:
        model = load(case.model)
        assert model.inputs is not None and model.outputs
        results = [(model.run(as_arrays(inputs)), outputs) for inputs, outputs in case.data_sets]
    except hr.ModelError as error:
        reasons = [why for pattern, why in REFUSALS.items() if re.search(pattern, str(error))]
        assert reasons, error
        pytest.skip(reasons[0])
    for actual, expected in results:
        for got, wanted in zip(actual, as_arrays(expected), strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            # The standard rounds to float16 after each node, and Headrace only at the end.
            rtol = max(case.rtol, 2e-3) if got.dtype == np.float16 else case.rtol
            np.testing.assert_allclose(got, wanted, rtol, max(case.atol, 1e-6))
