"""Operators that need values to work on give an empty result where none is asked for."""

import numpy as np
import pytest
from support import check_operator, integers, normal, run_operator

import headrace as hr

each = pytest.mark.parametrize


@each("shape", [(2, 4, 0, 6), (0, 0, 0, 0)])
def test_no_boxes_on_an_image_without_pixels(shape):
    check_operator("RoiAlign", normal(*shape), normal(0, 4), integers(0, 1, 0), output_height=2)
    with pytest.raises(hr.Error, match="no pixels"):
        run_operator("RoiAlign", normal(*shape), normal(1, 4), integers(0, 1, 1))


@each("op", ["ArgMax", "ArgMin"])
@each("keepdims", [0, 1])
def test_a_search_along_an_empty_axis(op, keepdims):
    (places,) = run_operator(op, normal(0, 0, 3), axis=1, keepdims=keepdims)
    assert (places.shape, places.dtype) == ((0, 1, 3) if keepdims else (0, 3), np.int64)
    with pytest.raises(hr.Error, match="is empty"):
        run_operator(op, normal(2, 0, 3), axis=1, keepdims=keepdims)


@each(
    ("shape", "options"),
    [((2, 0, 1), {}), ((2, 0, 2), {"inverse": 1}), ((0, 0, 1), {"onesided": 1})],
)
def test_the_transform_of_no_points(shape, options):
    check_operator("DFT", normal(*shape), **options)
