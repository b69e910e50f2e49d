"""InferenceSession, as a `Model`."""

import functools
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from headrace._engine.model import Model, to_specs
from headrace._engine.opening import graph_or_path
from headrace._engine.profiling import Profile, profile
from headrace._graph.graph import Graph
from headrace.errors import Error
from headrace.onnxruntime._binding import IOBinding
from headrace.onnxruntime._errors import cannot_obey, invalid_argument, translated
from headrace.onnxruntime._options import ExecutionMode, RunOptions, SessionOptions
from headrace.onnxruntime._providers import (
    ProviderOptions,
    Providers,
    choose_providers,
    device_of,
)
from headrace.onnxruntime._types import NodeArg, conform, to_node_arg
from headrace.onnxruntime._values import OrtValue, on_device

Feed = Mapping[str, Any]
Names = Sequence[str] | None


@functools.cache
def _background_threads(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="headrace-run")


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model that any number of threads can run at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        if kwargs.get("read_config_from_model"):
            raise cannot_obey("read_config_from_model", "give SessionOptions instead")
        # Programs read these attributes, private as they look.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._sess_options = sess_options or SessionOptions()

        self._source = path_or_bytes
        self._fixed_sizes = dict(self._sess_options._fixed_sizes)
        self._initializers = dict(self._sess_options._initializers)
        self._open(choose_providers(providers, provider_options))
        self._save_if_asked()
        self._profile_folder = Path()
        self._profile = self._start_profile() if self._sess_options.enable_profiling else None

    def _open(self, providers: dict[str, dict[str, str]]) -> None:
        options = self._sess_options
        is_parallel = options.execution_mode == ExecutionMode.ORT_PARALLEL
        try:
            self._model = Model(
                self._source,
                threads=max(options.intra_op_num_threads, 0) or None,
                executor="parallel" if is_parallel else "linear",
                device=device_of(providers),
            )
        except Error as error:
            raise translated(error) from None
        self._providers = list(providers)
        self._provider_options = providers

        details = self._model._core.details()
        self._metadata = ModelMetadata(*details[:6], self._model.metadata)
        ir_version, weights = details[6:]
        # Before version 4, a file had to list every weight as an input.
        self._overridable = to_specs(weights) if ir_version >= 4 else []
        inputs = self._model.inputs
        self._input_specs = {spec.name: spec for spec in [*inputs, *to_specs(weights)]}
        self._required = {spec.name for spec in inputs if not spec.is_optional}
        self._input_names = {spec.name for spec in inputs}
        self._input_types = [(spec.name, spec.dtype, spec.shape == []) for spec in inputs]
        has_objects = any(spec.dtype.hasobject for spec in inputs)
        self._may_be_plain = not (has_objects or self._fixed_sizes or self._initializers)
        self._places = {spec.name: place for place, spec in enumerate(self._model.outputs)}
        self._all_places = tuple(range(len(self._model.outputs)))
        for name in self._initializers.keys() - self._input_specs.keys():
            raise cannot_obey(f"add_initializer for {name!r}", "list that weight as an input too")

    def _save_if_asked(self) -> None:
        """There is no optimised graph to write, so the file gets the same model."""
        path = os.fspath(self._sess_options.optimized_model_filepath)
        if not path:
            return
        if path.endswith(".ort"):
            raise cannot_obey("an optimized_model_filepath that ends in .ort", "end it in .onnx")
        if self._model_path is None:
            graph = Graph()
            graph._core = graph_or_path(self._source, signature="")  # type: ignore[assignment]
        else:
            graph = Graph.load(self._model_path)
        graph.save(path)

    def get_inputs(self) -> list[NodeArg]:
        return [to_node_arg(spec, self._fixed_sizes) for spec in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [to_node_arg(spec, self._fixed_sizes) for spec in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [to_node_arg(spec, self._fixed_sizes) for spec in self._overridable]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return dict(self._provider_options)

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        self._open(choose_providers(providers, provider_options))

    def enable_fallback(self) -> None:
        """Means nothing here: the CPU always runs what a GPU cannot."""

    def disable_fallback(self) -> None:
        """Means nothing here: a failed run is never tried again on another device."""

    def run(
        self, output_names: Names, input_feed: Feed, run_options: RunOptions | None = None
    ) -> list[Any]:
        """Gives the outputs with these names, or all of them."""
        results = self._run(output_names, input_feed, run_options)
        return results if len(self._providers) == 1 else [on_device(x, "cpu") for x in results]

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(x) for x in self._run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Names,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`, where no error is ""."""
        self._check_required(input_feed)
        feed = dict(input_feed)

        def run_and_report() -> None:
            try:
                results, problem = InferenceSession.run(self, output_names, feed, run_options), ""
            except Exception as error:
                results, problem = [], str(error)
            try:
                callback(results, user_data, problem)
            except Exception:
                sys.excepthook(*sys.exc_info())

        _background_threads(os.getpid()).submit(run_and_report)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        names = list(iobinding._outputs)
        if not names:
            raise invalid_argument("At least one output should be requested.")
        buffers = iobinding._buffers_for(list(self._places))
        results = self._run(names, iobinding._inputs, run_options, buffers)
        if buffers:
            iobinding._results = [OrtValue(place) for place in iobinding._outputs.values()]
        else:
            iobinding._deliver(results)

    def _run(
        self, names: Names, feed: Feed, options: RunOptions | None, buffers: Sequence[Any] = ()
    ) -> list[Any]:
        # One row of a small model takes microseconds, so the usual case is spared all copying.
        inputs = feed if type(feed) is dict and self._is_plain(feed) else self._conformed(feed)
        try:
            places = tuple([self._places[name] for name in names]) if names else self._all_places
        except KeyError as error:
            known = ", ".join(self._places)
            raise invalid_argument(f"Invalid output name:{error.args[0]}; use {known}") from None
        stop = None if options is None else options._stop
        try:
            return self._model._core.run_chosen(inputs, buffers, places, stop)
        except Error as error:
            raise translated(error) from None

    def _check_required(self, feed: Feed) -> None:
        if not self._required <= feed.keys():
            missing = sorted(self._required - feed.keys())
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(feed)})."
            )

    def _conformed(self, feed: Feed) -> dict[str, Any]:
        inputs = {**self._initializers, **feed}
        self._check_required(inputs)
        return {name: self._conformed_input(name, value) for name, value in inputs.items()}

    def _is_plain(self, feed: dict[str, Any]) -> bool:
        """Whether it is an array of the right type for each input, as it usually is."""
        if not self._may_be_plain or feed.keys() != self._input_names:
            return False
        for name, dtype, is_scalar in self._input_types:
            value = feed[name]
            if type(value) is not np.ndarray or value.dtype != dtype or (is_scalar and value.ndim):
                return False
        return True

    def _conformed_input(self, name: str, value: Any) -> Any:
        spec = self._input_specs.get(name)
        if spec is None:
            raise invalid_argument(
                f"Invalid input name: {name}; use {', '.join(self._input_specs)}"
            )
        value = conform(spec, value._value if isinstance(value, OrtValue) else value)
        for dim, size in zip(spec.shape or [], getattr(value, "shape", ()), strict=False):
            if isinstance(dim, str) and self._fixed_sizes.get(dim, size) != size:
                fixed = self._fixed_sizes[dim]
                raise invalid_argument(f"input {name!r} has {size} for {dim!r}, which is {fixed}")
        return value

    def _start_profile(self) -> Profile:
        prefix = self._sess_options.profile_file_prefix
        self._profile_folder = Path(f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}")
        try:
            return profile(self._profile_folder).start()
        except Error as error:
            raise translated(error) from None

    def end_profiling(self) -> str:
        """Gives the path of the timeline, which has Headrace's report beside it."""
        recording, self._profile = self._profile, None
        if recording is None:
            return ""
        recording.stop()
        return str(max(self._profile_folder.rglob("msprof_*.json")))
