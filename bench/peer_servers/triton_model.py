"""A model for Triton's Python back end, which is the only one in its wheel."""

from typing import Any

import numpy as np
import triton_python_backend_utils as triton
from sessions import open_session


class TritonPythonModel:
    def initialize(self, _: Any) -> None:
        self.session = open_session()
        self.inputs = [spec.name for spec in self.session.get_inputs()]
        self.output = self.session.get_outputs()[0].name

    def execute(self, requests: list[Any]) -> list[Any]:
        feeds = {
            name: np.concatenate(
                [triton.get_input_tensor_by_name(request, name).as_numpy() for request in requests]
            )
            for name in self.inputs
        }
        (joined,) = self.session.run([self.output], feeds)
        rows = np.split(joined, len(requests))
        return [triton.InferenceResponse([triton.Tensor(self.output, row)]) for row in rows]
