"""IOBinding: the inputs of a run, and the places for its outputs."""

from collections.abc import Sequence
from typing import Any

from headrace import _core
from headrace._base.arrays import as_buffer
from headrace.onnxruntime._errors import invalid_argument
from headrace.onnxruntime._providers import device_name
from headrace.onnxruntime._values import OrtValue, on_device, view_of_address


class IOBinding:
    def __init__(self, session: Any) -> None:
        self._input_names = {
            arg.name for arg in [*session.get_inputs(), *session.get_overridable_initializers()]
        }
        self._output_names = {arg.name for arg in session.get_outputs()}
        self._inputs: dict[str, Any] = {}
        # For each output a buffer, or the name of the device on which the run makes one.
        self._outputs: dict[str, Any] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._input_names:
            raise invalid_argument(f"Invalid input name: {name}")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._value)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        device = device_name(device_type, device_id)
        self.bind_cpu_input(name, view_of_address(buffer_ptr, element_type, shape, device))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_place(name, as_buffer(f"output {name!r}", ortvalue._tensor(), writable=True))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run makes a new array on that device."""
        device = device_name(device_type, device_id)
        if buffer_ptr is None:
            self._bind_place(name, device)
        elif element_type is None or shape is None:
            raise ValueError("a buffer_ptr needs its element_type and its shape")
        else:
            self._bind_place(name, view_of_address(buffer_ptr, element_type, shape, device))

    def _bind_place(self, name: str, place: Any) -> None:
        if name not in self._output_names:
            raise invalid_argument(f"Invalid output name:{name}")
        self._outputs[name] = place

    def _buffers_for(self, names: list[str]) -> list[Any]:
        """The model writes straight into buffers only if all its outputs have one."""
        places = [self._outputs.get(name, "cpu") for name in names]
        return [] if any(isinstance(place, str) for place in places) else places

    def _deliver(self, results: list[Any]) -> None:
        """`results` are the values of the bound outputs, which are not yet in their places."""
        values = []
        for (name, place), result in zip(self._outputs.items(), results, strict=True):
            if isinstance(place, str):
                values.append(on_device(result, place))
                continue
            found = (getattr(result, "dtype", None), getattr(result, "shape", None))
            if found != (place.dtype, place.shape):
                raise invalid_argument(
                    f"output {name!r} is {found[0]} {found[1]}, "
                    f"but its buffer is {place.dtype} {place.shape}"
                )
            _core.copy_into(place, result)
            values.append(place)
        self._results = [OrtValue(value) for value in values]

    def get_outputs(self) -> list[OrtValue]:
        buffers = [place for place in self._outputs.values() if not isinstance(place, str)]
        return list(self._results) or [OrtValue(buffer) for buffer in buffers]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [x.numpy().copy() if x.is_tensor() else x._value for x in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """A run waits for the work on CUDA's default stream by itself."""

    def synchronize_outputs(self) -> None:
        """A run has ended when it returns."""
