"""GraphDef messages that are written by hand."""

import numpy as np

TYPES = {"float32": 1, "int32": 3}


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def shape(sizes):
    return b"".join(field(2, field(1, size)) for size in sizes)


def node(name, op, *inputs, **attributes):
    """As a part of a graph. Each attribute is an AttrValue message."""
    entries = [field(5, field(1, key) + field(2, value)) for key, value in attributes.items()]
    return field(
        1, b"".join([field(1, name), field(2, op), *(field(3, x) for x in inputs), *entries])
    )


def placeholder(name, sizes, dtype="float32"):
    return node(name, "Placeholder", dtype=field(6, TYPES[dtype]), shape=field(7, shape(sizes)))


def constant(name, values, sizes=None):
    array = np.asarray(values)
    tensor = field(1, TYPES[array.dtype.name]) + field(2, shape(sizes or array.shape))
    return node(name, "Const", value=field(8, tensor + field(4, array.tobytes())))
