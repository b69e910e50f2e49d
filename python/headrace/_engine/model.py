"""Running a model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace import _core
from headrace._base.arrays import as_buffer, numpy_type
from headrace._base.checks import named_shapes
from headrace._engine.opening import model_options, open_model
from headrace._engine.streams import Run, Stream, core_of
from headrace._engine.variables import Variable
from headrace._graph.graph import Graph
from headrace.errors import InputError

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | Graph
Arrays = Mapping[str, Any] | Sequence[Any]


@dataclass(frozen=True)
class TensorSpec:
    """What a model declares about an input or an output."""

    name: str
    dtype: np.dtype[Any]
    shape: list[int | str | None] | None
    """Per axis a size, a name or `None`; `None` as a whole if not even the rank is declared."""
    is_sequence: bool = False
    """A list of arrays, each of which `dtype` and `shape` describe."""
    is_optional: bool = False
    """It may be `None`."""
    scale: float | list[float] | None = None
    """Of quantised data: an integer `q` stands for `(q - zero_point) * scale`."""
    zero_point: int | list[int] | None = None
    quantised_axis: int | None = None
    """If there is one, the scale and the zero point are lists along it."""
    key_dtype: np.dtype[Any] | None = None
    """Set for a dict, or with `is_sequence` a list of dicts. `dtype` is then that of the values."""


def _to_spec(row: _core.Spec) -> TensorSpec:
    name, dtype, shape, is_sequence, is_optional, scales, zero_points, axis, key_type = row
    key_dtype = numpy_type(key_type) if key_type else None
    spec = TensorSpec(name, numpy_type(dtype), shape, is_sequence, is_optional, key_dtype=key_dtype)
    if len(scales) > 1:
        return replace(spec, scale=scales, zero_point=zero_points, quantised_axis=axis)
    if len(scales) == 1:
        return replace(spec, scale=scales[0], zero_point=zero_points[0])
    return spec


def to_specs(rows: Sequence[_core.Spec]) -> list[TensorSpec]:
    return [_to_spec(row) for row in rows]


@dataclass(frozen=True)
class Summary:
    """A model compiled for one set of input shapes."""

    is_static: bool
    """Whether one plan covers it. If not, the rest is only about the first plan."""
    arena_bytes: int
    weight_bytes: int
    outputs: list[TensorSpec]
    """With their actual shapes, if it is static."""


def to_summary(row: _core.Summary) -> Summary:
    is_static, arena_bytes, weight_bytes, outputs = row
    return Summary(is_static, arena_bytes, weight_bytes, to_specs(outputs))


class Model:
    """A checked graph that any number of threads can run at once.

    `outputs` names the values to compute, which may be inner ones. The model then takes only the
    inputs that they need.
    `threads` caps how much of the process's one pool a run may use. `cache_dir` turns the compile
    cache on, and `key` names the entries there. `variables` replace the graph's own of those names.
    `precision="bf16"` trades accuracy for speed, on a processor that has such instructions.
    `device` is one of `devices()`, and `placement` gives other ones to nodes or operator types.
    `executor` is "linear", "dataflow" or "parallel". With `scheduler`, measured times decide what
    `placement` leaves open, and compiling in `profiling_mode` takes those measurements.
    `signature` picks one of a TFLite or circle file's, and its names for the inputs and outputs.
    A `dump_level` of 1 or 2 writes the stages of compiling to `dump_dir`, as Graphviz files.
    """

    def __init__(
        self,
        source: ModelSource,
        *,
        outputs: Sequence[str] | None = None,
        threads: int | None = None,
        precision: str = "f32",
        device: str = "cpu",
        placement: Mapping[str, str] | None = None,
        executor: str = "linear",
        scheduler: bool = False,
        profiling_mode: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
        key: str | None = None,
        variables: Mapping[str, Variable] | None = None,
        signature: str | None = None,
        dump_level: int = 0,
        dump_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        options = model_options(
            outputs=outputs,
            threads=threads,
            precision=precision,
            device=device,
            placement=placement,
            executor=executor,
            scheduler=scheduler,
            profiling_mode=profiling_mode,
            cache_dir=cache_dir,
            key=key,
            variables=variables,
            signature=signature,
            dump_level=dump_level,
            dump_dir=dump_dir,
        )
        self._core = open_model(source, options)

    @property
    def inputs(self) -> list[TensorSpec]:
        return to_specs(self._core.inputs())

    @property
    def outputs(self) -> list[TensorSpec]:
        return to_specs(self._core.outputs())

    @property
    def metadata(self) -> dict[str, str]:
        """The key-value pairs of an ONNX file."""
        return self._core.metadata()

    @property
    def variables(self) -> dict[str, Variable]:
        """The tensors that it keeps from one run to the next, by name."""
        return {name: Variable._wrap(core) for name, core in self._core.variables().items()}

    def compile(self, shapes: Mapping[str, Sequence[int]] | None = None) -> Summary:
        """Does now what the first run at these shapes would. Fixed inputs may be left out."""
        return to_summary(self._core.compile(named_shapes(shapes)))

    def load(
        self,
        *,
        stream: Stream | None = None,
        frozen_inputs: Mapping[str, Any] | None = None,
        host_inputs: Sequence[str] | None = None,
        arena: Any = None,
    ) -> None:
        """Compiles if that has not been done, and takes the memory that runs need.

        With `stream`, that work is done there. Frozen inputs are bound by address, read in place at
        every run and left out of later calls. Host inputs are copied at launch even if the others
        are shared. `arena` is a buffer of `Summary.arena_bytes` for runs to work in.
        """
        if frozen_inputs is not None and not isinstance(frozen_inputs, Mapping):
            raise InputError("frozen_inputs maps the names of inputs to their buffers")
        frozen = {
            str(name): as_buffer(f"frozen input {name!r}", buffer, writable=False)
            for name, buffer in (frozen_inputs or {}).items()
        }
        if isinstance(host_inputs, str):
            host_inputs = [host_inputs]
        host = [str(name) for name in host_inputs or []]
        memory = None if arena is None else as_buffer("the arena", arena, writable=True)
        self._core.load(core_of(stream), frozen, host, memory)

    def unload(self) -> None:
        """Waits for the runs in flight, and frees plans, weights and all that `load` bound."""
        self._core.unload()

    def run(self, inputs: Arrays, *, outputs: Arrays | None = None) -> list[Any]:
        """Takes inputs by name or by position, and gives new arrays in the order of `outputs`.

        A weight that the file also lists as an input may be passed by name, to replace it.
        With `outputs`, it writes into those buffers and gives them. Otherwise, if an input is on
        the model's GPU, each output is a `DeviceTensor` there.
        """
        buffers = [] if outputs is None else self._buffers(outputs)
        if isinstance(inputs, (list, tuple)):
            results = self._core.run_listed(inputs, buffers)
        else:
            results = self._core.run_named(self._named(inputs), buffers)
        return buffers or results

    def run_async(
        self,
        inputs: Arrays,
        *,
        stream: Stream | None = None,
        outputs: Arrays | None = None,
        share_inputs: bool = False,
    ) -> Future[list[Any]]:
        """Checks and copies the inputs, and returns as soon as the stream has room for the run.

        Without `stream`, it uses the model's own.
        With `share_inputs`, only host inputs are copied, and the others are read during the run.
        """
        buffers = [] if outputs is None else self._buffers(outputs)
        run = Run(buffers)
        options = (buffers, core_of(stream), not share_inputs, run._finish)
        if isinstance(inputs, (list, tuple)):
            run._launch(lambda: self._core.launch_listed(inputs, *options))
        else:
            run._launch(lambda: self._core.launch_named(self._named(inputs), *options))
        return run

    def _named(self, inputs: Any) -> dict[str, Any]:
        if isinstance(inputs, Mapping):
            return dict(inputs)
        names = ", ".join(f"{name!r}: ..." for name, *_ in self._core.inputs())
        found = type(inputs).__name__
        raise InputError(f"run takes a dict such as {{{names}}} or a list, not a {found}")

    def _buffers(self, outputs: Arrays) -> list[Any]:
        names = [name for name, *_ in self._core.outputs()]
        if isinstance(outputs, Mapping) and set(outputs) == set(names):
            outputs = [outputs[name] for name in names]
        if not isinstance(outputs, list | tuple) or len(outputs) != len(names):
            raise InputError(f"outputs must be a list or a dict with a buffer for each of {names}")
        return [
            as_buffer(f"the buffer for {name!r}", buffer, writable=True)
            for name, buffer in zip(names, outputs, strict=True)
        ]

    def stats(self) -> dict[str, int]:
        """`compiles` and `cache_hits` (both count plans), `arena_bytes` and `weight_bytes`."""
        return self._core.stats()
