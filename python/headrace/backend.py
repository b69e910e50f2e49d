"""Headrace behind ONNX's Backend API. This module needs the `onnx` package."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from headrace._core import devices
from headrace._engine.model import Model
from headrace.errors import InputError, ModelError


class BackendRep(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """Takes a dict, a list or one array. The outputs can be indexed by position or by name."""
        if options:
            raise InputError(f"run takes no options, but got {', '.join(options)}")
        names = [spec.name for spec in self.model.outputs]
        outputs = self.model.run([inputs] if isinstance(inputs, np.ndarray) else inputs)
        return base.namedtupledict("Outputs", names)(*outputs)


class Backend(base.Backend):
    """Keyword options are those of `headrace.Model`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        if device.partition(":")[0] == "CPU":
            return True
        return device.lower().removesuffix(":0") in devices()

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            return cls.supports_device(device) and bool(cls.prepare(model, device, **options))
        except ModelError:
            return False

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise InputError(f"the device is {device!r}, but only {devices()} can be used")
        name = "cpu" if device.startswith("CPU") else device.lower()
        return BackendRep(Model(model.SerializeToString(), device=name, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`outputs_info` lists each output's type and shape. Without it, ONNX infers them."""
        helper = onnx.helper
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in given.items()}

        def declare(name: str, dtype: Any, shape: Any) -> onnx.ValueInfoProto:
            code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            return helper.make_tensor_value_info(name, code, shape)

        results = [name for name in node.output if name]
        outputs = [helper.make_empty_tensor_value_info(name) for name in results]
        if outputs_info:
            pairs = zip(results, outputs_info, strict=True)
            outputs = [declare(name, dtype, shape) for name, (dtype, shape) in pairs]
        specs = [declare(name, array.dtype, array.shape) for name, array in arrays.items()]
        opsets = {node.domain: 1, "": options.pop("opset_version", onnx.defs.onnx_opset_version())}
        model = helper.make_model(
            helper.make_graph([node], "node", specs, outputs),
            opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        return cls.prepare(onnx.shape_inference.infer_shapes(model), device, **options).run(arrays)

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **options).run(inputs)


__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]
is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
