"""State that lasts between runs."""

from typing import Any, Self

from numpy.typing import ArrayLike, NDArray

from headrace import _core
from headrace._base.arrays import with_single_floats


class Variable:
    """A value of fixed type and shape, which models can read, assign and share."""

    def __init__(self, value: ArrayLike) -> None:
        """Copies `value`. Python's floats become float32."""
        self._core = _core.Variable(with_single_floats(value))

    @classmethod
    def _wrap(cls, core: _core.Variable) -> Self:
        variable = cls.__new__(cls)
        variable._core = core
        return variable

    def get(self) -> NDArray[Any]:
        """A copy."""
        return self._core.get()

    def set(self, value: ArrayLike) -> None:
        """Copies `value`, between two runs."""
        self._core.set(value)
