"""`hr.Graph` knows each result's type without lowering its node, from src/graph/result_type.cc.

These tests notice an operator that was added to the table of lowerings but is missing there.
"""

import onnx
from onnx import helper, numpy_helper
from test_schemas import MICROSOFT, SCHEMAS, STANDARD
from test_standard import cases

import headrace as hr

ADVICE = "add these operators to src/graph/result_type.cc"


def built_types(op, input_types, output_count, attributes):
    graph = hr.Graph()
    inputs = [
        None if dtype is None else graph.input(f"x{i}", dtype, [])
        for i, dtype in enumerate(input_types)
    ]
    return [y.dtype for y in graph.multi_op(op, *inputs, outputs=output_count, **attributes)]


def element_type(declared):
    """Of a tensor, also inside a sequence or an optional."""
    while (kind := declared.WhichOneof("value")) != "tensor_type":
        declared = getattr(declared, kind).elem_type
    return helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)


def type_attributes(node):
    """Those that can name a type: integers, and tensors."""
    integers = {a.name: a.i for a in node.attribute if a.type == onnx.AttributeProto.INT}
    tensors = {a.name: a.t for a in node.attribute if a.type == onnx.AttributeProto.TENSOR}
    return integers | {name: numpy_helper.to_array(t) for name, t in tensors.items()}


def test_the_standards_operators_give_the_types_of_its_cases():
    checked, wrong = set(), {}
    for case in cases():
        graph = case.model.graph
        node = graph.node[0]
        has_subgraph = any(a.type == onnx.AttributeProto.GRAPH for a in node.attribute)
        if len(graph.node) > 1 or has_subgraph or node.op_type not in STANDARD:
            continue
        types = {value.name: element_type(value.type) for value in [*graph.input, *graph.output]}
        inputs = [types.get(name) for name in node.input]
        built = built_types(node.op_type, inputs, len(node.output), type_attributes(node))
        checked.add(node.op_type)
        for name, dtype in zip(node.output, built, strict=True):
            if name and dtype != types[name]:
                wrong[node.op_type] = f"{case.name} gives {types[name]}, not {dtype}"
    assert not wrong, ADVICE
    assert len(checked) > 150


def test_onnxruntimes_operators_give_types_that_their_schemas_allow():
    names = {"float32": "float", "float16": "float16", "int8": "int8", "uint8": "uint8"}
    names |= {"int32": "int32", "int64": "int64", "bool": "bool", "uint32": "uint32"}
    names |= {"object": "string"}

    def allowed(parameter):
        return [dtype for dtype, name in names.items() if f"tensor({name})" in parameter.types]

    wrong = {}
    for schema in (SCHEMAS[name] for name in MICROSOFT):
        inputs = [next(iter(allowed(parameter)), None) for parameter in schema.inputs]
        bound = {p.typeStr: dtype for p, dtype in zip(schema.inputs, inputs, strict=True)}
        built = built_types(f"com.microsoft.{schema.name}", inputs, len(schema.outputs), {})
        for output, dtype in zip(schema.outputs, built, strict=True):
            wanted = [bound[output.typeStr]] if output.typeStr in bound else allowed(output)
            if dtype.name not in wanted:
                wrong[schema.name] = f"{output.name} is one of {wanted}, not {dtype}"
    assert not wrong, ADVICE
