import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from support import integers, normal
from trainers import LABELS, ROWS, changed, linear

import headrace as hr

CLASSES, NAMES = LABELS[:10], ["ant", "bee, wild", "cow"]


@pytest.fixture
def train(tmp_path, command):
    linear().save(tmp_path / "model.onnx")

    def run(*arguments, status=0):
        done = command("train", "model.onnx", *arguments, "-o", "out.onnx", "--json", status=status)
        if status != 0:
            assert not (tmp_path / "out.onnx").exists()
            return done.stderr
        return json.loads(done.stdout), hr.Trainer(tmp_path / "out.onnx").weights()

    return run


def lines(separator=",", label=str):
    return [
        separator.join([*map(str, x.tolist()), label(y)])
        for x, y in zip(ROWS, CLASSES, strict=True)
    ]


def expected_weights():
    trainer = hr.Trainer(linear())
    trainer.fit(ROWS, CLASSES, epochs=2)
    return trainer.weights()


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(lines()).encode(),
        "\n".join([",a,b,c,d,kind", *(f"{i},{line}" for i, line in enumerate(lines()))]).encode(),
        "\r\n".join(["a,b,c,d,kind", *lines(), ""]).encode("utf-8-sig"),
        "\n\n".join(["Plants of 2020", "a\tb\tc\td\tkind", *lines("\t")]).encode("utf-16"),
        "\r".join(["a;b;c;d;kind", *lines(";"), ";;;;"]).replace(".", ",").encode(),
        "\n".join(["0,1,2,3,4", *lines(", ", lambda y: f'"{NAMES[y]}"')]).encode(),
    ],
)
def test_tables_as_people_save_them(train, tmp_path, content):
    (tmp_path / "DATA.CSV").write_bytes(content)
    report, weights = train("DATA.CSV", "--epochs=2")
    assert not changed(expected_weights(), weights) and report["classes"] in ([], NAMES)


def test_a_column_of_text_is_not_taken_for_the_one_named_label(train, tmp_path):
    (tmp_path / "data.csv").write_text("a,b,c,d,Label\n1,2,(3),4,0\n4,3,(2),1,1\n")
    assert 'column 3: "(3)" is not a number' in train("data.csv", status=1)


def test_arrays_and_raw_files(train, tmp_path):
    np.save(tmp_path / "x.npy", ROWS), np.save(tmp_path / "y.npy", CLASSES)
    np.savez(tmp_path / "all.npz", labels=CLASSES, x=ROWS)
    ROWS.tofile(tmp_path / "x.bin"), np.eye(3, dtype=np.float32)[CLASSES].tofile(tmp_path / "y.bin")
    for files in (
        ["x.npy", "-t", "y.npy"],
        ["all.npz"],
        ["x=x.bin", "-t", "y.bin", "--loss=cross_entropy"],
    ):
        report, weights = train(*files, "--epochs=2")
        np.testing.assert_allclose(weights["w"], expected_weights()["w"], atol=1e-6)
    plot = ElementTree.parse(tmp_path / report["plot"])
    assert len(plot.find(".//{*}polyline").get("points").split()) == 2


def test_the_options_reach_the_trainer(train, tmp_path):
    np.savez(tmp_path / "all.npz", x=ROWS, y=CLASSES)
    flags = """all.npz --optimizer sgd --lr 0.1 --momentum 0.5 --weight-decay 0.01 --batch-size 3
        --seed 4 --accumulate 2 --clip-norm 1 --validation 0.2 --classes 4 --checkpoint state
        --resume --warmup 2"""
    train(*flags.split(), "--epochs=1")
    report, weights = train(*flags.split(), "--epochs=3")
    options = {"batch_size": 3, "seed": 4, "accumulate": 2, "clip_norm": 1, "classes": 4}
    trainer = hr.Trainer(
        linear(), optimizer=hr.SGD(0.1, 0.5, 0.01), schedule=hr.Schedule(warmup=2), **options
    )
    history = trainer.fit(ROWS, CLASSES, epochs=3, validation=0.2)
    assert not changed(trainer.weights(), weights)
    assert [epoch["val_loss"] for epoch in report["history"]] == history["val_loss"][1:]


@pytest.mark.parametrize("epochs", [2, 50])
def test_early_stopping_resumes_with_its_best_epoch(train, tmp_path, epochs):
    # Each step harms the held-out half, so the first epoch is the best.
    np.savez(tmp_path / "all.npz", x=[ROWS[0]] * 4, y=[0, 0, 1, 1])
    flags = ["all.npz", "--validation=0.5", "--no-shuffle", "--optimizer=sgd", "--lr=0.1"]
    _, first = train(*flags, "--epochs=1")
    flags += ["--patience=3", "--checkpoint=state", "--resume"]
    runs = [train(*flags, f"--epochs={count}") for count in (2, epochs, epochs)]
    assert sum(len(report["history"]) for report, _ in runs) == min(epochs, 4)
    for _, weights in runs:
        np.testing.assert_equal(weights, first)


def test_a_folder_of_images(train, tmp_path):
    graph = hr.Graph()
    x = graph.op("Flatten", graph.input("image", np.float32, [1, 3, 4, 5]))
    graph.output(x @ graph.constant(normal(60, 2), "w")), graph.save(tmp_path / "model.onnx")
    images = integers(0, 256, 4, 4, 5, 3, dtype=np.uint8)
    images[3] = 77
    for i, image in enumerate([*images[:3], np.full((9, 7, 3), 77, np.uint8)]):
        (folder := tmp_path / "images" / NAMES[i // 2]).mkdir(parents=True, exist_ok=True)
        (folder / f"{i}.PPM").write_bytes(b"P6 %d %d 255\n" % image.shape[1::-1] + image.tobytes())
        (folder / ".DS_Store").touch()
    report, _ = train("images", "--mean=0.1,0.2,0.3", "--std=0.5")
    x = ((images / 255 - [0.1, 0.2, 0.3]) / 0.5).transpose(0, 3, 1, 2)
    assert report["classes"] == NAMES[:2]
    assert report["history"][0]["loss"] == pytest.approx(
        hr.Trainer(graph).step(x, [0, 0, 1, 1]), rel=1e-5
    )
    (tmp_path / "out.onnx").unlink(), (folder / "bad.png").write_text("no image")
    assert 'bad.png" cannot be read' in train("images", status=1)


@pytest.mark.parametrize(
    ("name", "text", "flags", "message"),
    [
        ("a.csv", "1,2,3,4,0\n1,2,x,4,1\n", [], 'line 2, column 3: "x" is not a number'),
        ("a.csv", "1,2,3,4,0\n1,2,4,1\n1,2,3,4,0", [], "line 2 has 4 values"),
        ("a.csv", "1,2,3,4,0\n1,2,3,4,7\n", [], "label in row 1"),
        ("a.csv", "1,2,3,4\n", [], "takes 4 and then a target"),
        ("a.csv", "", [], "no rows"),
        ("a.csv", "1,2,3,4,0\n1,2e39,3,4,1", [], "line 2, column 2: .* too large for .* float32"),
        ("a.csv", "\xff\xfe1\x000", [], "cannot be read as UTF-16"),  # half a character
        ("a.csv", "\xff\xfe1\x00\x00\xd8a\x00", [], "cannot be read as UTF-16"),  # lone surrogate
        ("a.csv", "#N/A,2,3,4,0\n1,2,3,4,0", [], '"#N/A" is not a number'),
        ("a.csv", '1,2,3,"1,400",0', [], "could be decimal or mark thousands"),
        ("a.csv", "a,1,2,3,4\nb,1,2,3,4\nc,1,2,3,4\nC,1,2,3,4", [], 'give --classes 4.*"C", "a"'),
        ("a.csv", "a,b,c,d,kind\n1,2,3,4,0", ["--target-column=knd"], 'did you mean "kind"'),
        ("a.csv", "1,2,3,4,0", ["--plot=missing/a.svg"], "cannot write"),
        ("a.bin", "12345", [], "not whole samples of 16"),
    ],
)
def test_bad_files(train, tmp_path, name, text, flags, message):
    (tmp_path / name).write_bytes(text.encode("latin-1"))
    assert re.search(message, train(name, *flags, status=1))
