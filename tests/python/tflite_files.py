"""Small TFLite and circle files, written with LiteRT's schema, and LiteRT's answers for them."""

import warnings
from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support import assert_close

import headrace as hr

SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
ACTIVATIONS = [NONE, RELU, RELU_N1_TO_1, RELU6]

# The operators whose options are not named after them.
OPTIONS = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "L2Norm": "L2_NORMALIZATION",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "Random": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
}


@dataclass
class Tensor:
    """With `data`, it is an input if it is `fed`, and otherwise a constant."""

    data: np.ndarray | None = None
    dtype: object = np.float32
    shape: tuple = ()
    scale: object = None
    zero: object = 0
    axis: int = 0
    fed: bool = False
    name: str | None = None
    fields: dict = field(default_factory=dict)

    def __post_init__(self):
        if self.data is not None:
            self.data = np.asarray(self.data)
            self.dtype, self.shape = self.data.dtype, self.shape or self.data.shape


def fed(data, scale=None, zero=0, **more):
    return Tensor(data, scale=scale, zero=zero, fed=True, **more)


def made(dtype=np.float32, scale=None, zero=0, **more):
    return Tensor(dtype=dtype, scale=scale, zero=zero, **more)


def state(*shape, dtype=np.float32, **more):
    return made(dtype, shape=shape, fields={"isVariable": True}, **more)


def i32(*values):
    return np.array(values, np.int32)


def window(padding=SAME, strides=(1, 1), dilations=(1, 1)):
    options = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]}
    if dilations:
        options |= {"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]}
    return options


def filled(table, **fields):
    for name, value in fields.items():
        first, *rest = name.split("_")
        attribute = first + "".join(word.title() for word in rest)
        assert hasattr(table, attribute), attribute
        setattr(table, attribute, value)
    return table


def options_of(op, fields):
    stem = next((name for name, ops in OPTIONS.items() if op in ops.split()), op.replace("_", ""))
    for name, tag in vars(schema.BuiltinOptions).items():
        if name.lower() == f"{stem}options".lower():
            return tag, filled(getattr(schema, name + "T")(), **fields)
    assert not fields, op
    return 0, None


class Subgraph:
    def __init__(self, file):
        self.file, self.index, self.known, self.feed = file, len(file.model.subgraphs), {}, []
        self.table = filled(schema.SubGraphT(), tensors=[], inputs=[], outputs=[], operators=[])
        file.model.subgraphs.append(self.table)

    def tensor(self, tensor):
        if tensor is None:
            return -1
        if not isinstance(tensor, Tensor):
            tensor = Tensor(tensor)
        if id(tensor) in self.known:
            return self.known[id(tensor)][0]
        index = len(self.table.tensors)
        self.known[id(tensor)] = index, tensor
        name = tensor.dtype if isinstance(tensor.dtype, str) else np.dtype(tensor.dtype).name
        table = filled(
            schema.TensorT(),
            shape=list(tensor.shape),
            type=getattr(schema.TensorType, name.upper()),
            name=f"t{index}" if tensor.name is None else tensor.name,
        )
        if tensor.scale is not None:
            scales = np.atleast_1d(np.float32(tensor.scale))
            table.quantization = filled(
                schema.QuantizationParametersT(),
                scale=scales,
                zero_point=np.broadcast_to(np.int64(tensor.zero), scales.shape),
                quantized_dimension=tensor.axis,
            )
        if tensor.fed:
            self.table.inputs.append(index)
            self.feed.append(tensor.data)
        elif tensor.data is not None:
            table.buffer = len(self.file.model.buffers)
            data = np.frombuffer(tensor.data.tobytes(), np.uint8)
            self.file.model.buffers.append(filled(schema.BufferT(), data=data))
        self.table.tensors.append(filled(table, **tensor.fields))
        return index

    def op(self, op, *inputs, out=None, intermediates=(), **options):
        """`out` is a Tensor or a list of them. By default it is like the first input."""
        if out is None:
            first = inputs[0] if isinstance(inputs[0], Tensor) else Tensor(inputs[0])
            out = made(first.dtype, first.scale, first.zero, shape=first.shape)
        code = getattr(schema.BuiltinOperator, op, None)
        custom = {} if code is not None else {"builtin_code": 32, "custom_code": op}
        opcode = filled(schema.OperatorCodeT(), **(custom or {"builtin_code": code}))
        opcode.deprecatedBuiltinCode = min(opcode.builtinCode, 127)
        opcode.version = 2 if op == "BROADCAST_TO" else 1
        operator = filled(
            schema.OperatorT(),
            opcode_index=len(self.file.model.operatorCodes),
            inputs=[self.tensor(x) for x in inputs],
            outputs=[self.tensor(y) for y in (out if isinstance(out, list) else [out])],
            intermediates=[self.tensor(x) for x in intermediates],
        )
        operator.builtinOptionsType, operator.builtinOptions = options_of(op, options)
        self.file.model.operatorCodes.append(opcode)
        self.table.operators.append(operator)
        return out

    def inputs(self, *tensors):
        self.table.inputs = [self.tensor(x) for x in tensors]
        return tensors

    def outputs(self, *tensors):
        self.table.outputs = [self.tensor(y) for y in tensors]
        return self

    def sign(self, key, inputs, outputs):
        def entries(names, indices):
            return [schema.TensorMapT(*pair) for pair in zip(names, indices, strict=True)]

        names = entries(inputs, self.table.inputs), entries(outputs, self.table.outputs)
        self.file.model.signatureDefs.append(schema.SignatureDefT(*names, key, self.index))


class File(Subgraph):
    """A model, which is also its first subgraph."""

    def __init__(self):
        self.model = filled(
            schema.ModelT(), version=3, operator_codes=[], subgraphs=[], buffers=[schema.BufferT()]
        )
        self.model.signatureDefs = []
        super().__init__(self)

    def subgraph(self):
        return Subgraph(self)

    def bytes(self, identifier=b"TFL3"):
        builder = flatbuffers.Builder(0)
        builder.Finish(self.model.Pack(builder), identifier)
        return bytes(builder.Output())


def one_operator(op, *inputs, **options):
    file = File()
    out = file.op(op, *inputs, **options)
    return file.outputs(*(out if isinstance(out, list) else [out]))


class LiteRT:
    """Its reference kernels, or for the few operators that have none, its ordinary ones."""

    def __init__(self, content, first="BUILTIN_REF"):
        for resolver in [first, "BUILTIN_WITHOUT_DEFAULT_DELEGATES"]:
            try:
                with warnings.catch_warnings(action="ignore"):
                    self.interpreter = Interpreter(
                        model_content=content,
                        experimental_op_resolver_type=OpResolverType[resolver],
                    )
                break
            except ValueError:
                if resolver != "BUILTIN_REF":
                    raise
        self.is_allocated = False

    def run(self, feed):
        interpreter = self.interpreter
        inputs = list(zip(interpreter.get_input_details(), feed, strict=True))
        for details, x in inputs:
            if tuple(details["shape"]) != x.shape:
                interpreter.resize_tensor_input(details["index"], x.shape)
                self.is_allocated = False
        if not self.is_allocated:
            interpreter.allocate_tensors()
            self.is_allocated = True
        for details, x in inputs:
            interpreter.set_tensor(details["index"], x)
        interpreter.invoke()
        return [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]


def assert_matches_litert(file, *feeds, tolerance=1e-5, runs=1):
    """Integers must be equal, unless the tolerance is a number of steps."""
    content = file.bytes()
    model, oracle = hr.Model(content), LiteRT(content)
    for feed in feeds or [file.feed] * runs:
        assert_close(model.run(feed), oracle.run(feed), tolerance)
    return model


def check(op, *inputs, tolerance=1e-5, runs=1, **options):
    file = one_operator(op, *inputs, **options)
    assert_matches_litert(file, tolerance=tolerance, runs=runs)
    return file


class Table:
    """One that LiteRT's schema lacks: NumPy scalars, arrays and tables, in the order of slots."""

    def __init__(self, *fields):
        self.fields = fields

    def Pack(self, builder):
        offsets = {
            slot: x.Pack(builder) if isinstance(x, Table) else builder.CreateNumpyVector(x)
            for slot, x in enumerate(self.fields)
            if not np.isscalar(x)
        }
        builder.StartObject(len(self.fields))
        for slot, x in enumerate(self.fields):
            if slot in offsets:
                builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
            else:
                getattr(builder, f"Prepend{x.dtype.name.title()}Slot")(slot, x.item(), 0)
        return builder.EndObject()
