"""The pixels that `headrace train` reads."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from support import integers, normal

import headrace as hr

each = pytest.mark.parametrize
PIXELS = integers(0, 256, 4, 5, 3, dtype=np.uint8)
WEIGHTS = normal(60, 2) / 4


@pytest.fixture
def train(tmp_path, command):
    graph = hr.Graph()
    x = graph.op("Flatten", graph.input("image", np.float32, [1, 4, 5, 3]))
    graph.output(x @ graph.constant(WEIGHTS, "w"))
    graph.save(tmp_path / "m.onnx")
    (tmp_path / "images/cat").mkdir(parents=True)

    def run(content, status=0):
        (tmp_path / "images/cat/1.png").write_bytes(content)
        done = command("train", "m.onnx", "images", "-o", "o.onnx", "--json", status=status)
        return done.stderr if status else json.loads(done.stdout)["history"][0]["loss"]

    return run


def saved(kind):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), kind)
    return file.getvalue()


@each(
    ("content", "pixels"),
    [
        *((saved(kind), PIXELS / 255) for kind in ["PNG", "BMP", "PPM"]),
        (b"P6\n# four bits\n5 4\n15\n" + (PIXELS // 16).tobytes(), PIXELS // 16 / 15),
        (
            b"P5 5 4 1023\n" + (PIXELS[..., 0] * np.uint16(4)).astype(">u2").tobytes(),
            np.round(PIXELS[..., [0, 0, 0]] * 4.0 / 1023 * 255) / 255,
        ),
    ],
    ids=["png", "bmp", "ppm", "4 bits", "10 bits of grey"],
)
def test_pixels_are_from_0_to_1(train, content, pixels):
    scores = pixels.reshape(-1) @ WEIGHTS
    assert train(content) == pytest.approx(np.logaddexp(*scores) - scores[0], rel=1e-4)


@each("kind", ["PNG", "JPEG", "BMP", "PPM"])
def test_an_image_that_is_cut_off_is_refused(train, kind):
    assert '1.png" cannot be read' in train(saved(kind)[:-20], status=1)
