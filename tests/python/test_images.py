"""The pixels that `headrace train` reads."""

import io
import json
import struct
import zlib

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


def saved(kind, mode="RGB", pixels=PIXELS, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, kind, **options)
    return file.getvalue()


def bmp(bits, rows, *, masks=(), height=4, header_size=40, palette=b""):
    """A kind of BMP file that Pillow reads but does not write."""
    if header_size == 12:
        header = struct.pack("<IHHHH", 12, 5, height, 1, bits)
    else:
        fields = struct.pack("<IiiHHI20x", header_size, 5, height, 1, bits, 3 if masks else 0)
        header = (fields + struct.pack(f"<{len(masks)}I", *masks)).ljust(header_size, b"\0")
    data = b"".join(row.tobytes() + bytes(-row.nbytes % 4) for row in rows)
    start = 14 + len(header) + len(palette)
    return struct.pack("<2sI4xI", b"BM", start + len(data), start) + header + palette + data


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return saved("PNG")[:12] + header + struct.pack(">I", zlib.crc32(header)) + saved("PNG")[33:]


def jpeg_with_scans(count):
    content = saved("JPEG", "L", progressive=True)
    start = content.index(b"\xff\xda")
    # The first scan, without the successive approximation that would forbid repeating it.
    scan = (
        content[start : start + 9] + b"\0" + content[start + 10 : content.index(b"\xff\xc4", start)]
    )
    return content[:start] + scan * count + b"\xff\xd9"


@pytest.fixture
def read(tmp_path, command):
    """Gives the pixels that the command reads from each file, all in one run."""

    def run(contents, channels):
        # Each file is a class. From zero weights, a step of SGD moves each class's weights by its
        # image less the mean of all images, and one of those is black.
        count = len(contents) + 1
        graph = hr.Graph()
        x = graph.op("Flatten", graph.input("image", np.float32, [1, 4, 5, channels]))
        graph.output(x @ graph.constant(np.zeros((20 * channels, count), np.float32), "w"))
        graph.save(tmp_path / "m.onnx")
        for i, content in enumerate([saved("PPM", pixels=PIXELS * 0), *contents]):
            (tmp_path / f"images/{i:02}").mkdir(parents=True)
            (tmp_path / f"images/{i:02}/1.png").write_bytes(content)
        flags = ["--optimizer=sgd", f"--lr={255 * count}", "--batch-size=64", "--trainable=w"]
        done = command("train", "m.onnx", "images", "-o", "o.onnx", *flags)
        assert "JPEG" not in done.stderr and "png" not in done.stderr
        moved = hr.Trainer(tmp_path / "o.onnx", trainable=["w"]).weights()["w"].T
        return np.round(moved[1:] - moved[0]).reshape(-1, 4, 5, channels)

    return run


WORDS = integers(0, 1 << 16, 4, 5, dtype=np.uint16)
LARGE = integers(0, 256, 37, 50, 3, dtype=np.uint8)
# Each with the levels by which rounding may differ from Pillow's.
KINDS = {
    **{f"PNG {mode}": (saved("PNG", mode), 0) for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]},
    **{f"JPEG {mode}": (saved("JPEG", mode), 2) for mode in ["L", "RGB", "CMYK"]},
    "progressive JPEG": (saved("JPEG", progressive=True), 2),
    "JPEG with stray bytes": (saved("JPEG").replace(b"\xff\xda", b"junk\xff\xda"), 2),
    **{f"BMP {mode}": (saved("BMP", mode), 0) for mode in ["1", "L", "P", "RGB", "RGBA"]},
    "BMP from the top": (bmp(24, PIXELS, height=-4), 0),
    "BMP of OS/2": (bmp(8, PIXELS[..., 0], header_size=12, palette=LARGE.tobytes()[:768]), 0),
    "BMP of 4 bits": (bmp(4, PIXELS[:, 0], palette=LARGE.tobytes()[:64]), 0),
    "BMP of 15 bits": (bmp(16, WORDS), 1),
    "BMP of 16 bits": (bmp(16, WORDS, masks=[0xF800, 0x7E0, 0x1F]), 1),
    "BMP version 5": (
        bmp(
            32,
            LARGE.reshape(37, -1)[:4, :20],
            masks=[255 << 24, 255 << 16, 255 << 8],
            header_size=124,
        ),
        0,
    ),
    "shrunk": (saved("PNG", pixels=LARGE), 1),
    "enlarged": (saved("PNG", pixels=LARGE[:2, :3]), 1),
    "tall and narrow": (saved("PNG", pixels=LARGE[:, :2]), 1),
}


@each("mode", ["RGB", "L"])
def test_every_kind_of_image_gives_pillows_pixels(read, mode):
    images = read([content for content, _ in KINDS.values()], channels=len(mode))
    for image, (kind, (content, levels)) in zip(images, KINDS.items(), strict=True):
        expected = Image.open(io.BytesIO(content)).convert("RGB").convert(mode)
        expected = np.atleast_3d(expected.resize((5, 4), Image.Resampling.BILINEAR))
        # Pillow rounds grey to the nearest level, and Headrace rounds it down.
        np.testing.assert_allclose(image, expected, atol=levels + (mode == "L"), err_msg=kind)


def test_a_png_of_16_bits_keeps_its_high_bytes(read):
    (image,) = read([saved("PNG", "I;16", WORDS)], channels=1)
    np.testing.assert_array_equal(image[..., 0], WORDS >> 8)


@each(
    ("content", "message"),
    [
        (png_claiming(1 << 23, 1 << 23), "out of memory"),
        (jpeg_with_scans(600), "more than 500 scans"),
        (saved("JPEG", pixels=LARGE)[:-600] + b"\xff\xd9", "premature end of data"),
        (bmp(8, PIXELS[..., 0], palette=bytes(8)), "not in the palette"),
        (bmp(24, PIXELS, height=1 << 24), "it is cut off"),
        (saved("GIF"), 'starts with "GIF8'),
    ],
    ids=["huge", "scans", "missing blocks", "palette", "missing rows", "gif"],
)
def test_a_bad_image_is_refused_in_one_line(train, content, message):
    (line,) = train(content, status=1).splitlines()
    assert '1.png" cannot be read' in line and message in line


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
