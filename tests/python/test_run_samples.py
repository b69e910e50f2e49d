"""`headrace run` for a model, on images, folders and lines of JSON."""

import json
import os

import numpy as np
import onnx
import pytest
from photos import NAMES, NORMALISE, as_input, classifier, logits_of, softmax, write_folder
from PIL import Image, ImageOps
from support import integers, normal

import headrace as hr

each = pytest.mark.parametrize


@pytest.fixture
def pixels(tmp_path):
    classifier().save(tmp_path / "m.onnx")
    return write_folder(tmp_path / "photos")


@pytest.fixture
def run(command):
    def lines(*arguments, **options):
        printed = command("run", *arguments, "--json", **options).stdout
        return [json.loads(line) for line in printed.splitlines()]

    return lines


def probabilities_in(lines):
    ordered = [sorted(line["classes"], key=lambda entry: entry["index"]) for line in lines]
    return np.array([[entry["probability"] for entry in line] for line in ordered])


@each("closing", [None, "Softmax", "LogSoftmax", "Sigmoid"])
@each("batch", ["batch", 3])
def test_each_image_gets_its_classes(run, pixels, tmp_path, closing, batch):
    classifier(batch=batch, closing=closing).save(tmp_path / "m.onnx")
    lines = run("m.onnx", "photos", *NORMALISE)
    logits = logits_of(as_input(pixels))
    expected = 1 / (1 + np.exp(-logits)) if closing == "Sigmoid" else softmax(logits)
    np.testing.assert_allclose(probabilities_in(lines), expected, atol=1e-5)
    assert [line["classes"][0]["index"] for line in lines] == list(logits.argmax(1))
    assert lines[5]["file"] == "photos/bee/001.png"


def test_a_trained_export_needs_no_flags_even_once_it_is_quantised(command, run, pixels, tmp_path):
    classifier(1000).save(tmp_path / "m.onnx")
    done = command(
        "train", "m.onnx", "photos", "-o", "t.onnx", "--epochs=30", "--lr=0.02", *NORMALISE
    )
    assert "the model gets a new last layer, for the data's 3 classes" in done.stderr
    [stored] = onnx.load(tmp_path / "t.onnx").metadata_props
    assert (stored.key, json.loads(stored.value)) == (
        "headrace.data",
        {
            "version": 1,
            "classes": NAMES,
            "mean": [0.1, 0.2, 0.3],
            "std": [0.5, 0.25, 0.2],
            "size": [4, 5, 3],
        },
    )
    (logits,) = hr.Model(tmp_path / "t.onnx").run([as_input(pixels)])
    np.testing.assert_allclose(
        probabilities_in(run("t.onnx", "photos")), softmax(logits), atol=1e-5
    )

    report = json.loads(command("quantize", "t.onnx", "photos", "-o", "q.onnx", "--json").stdout)
    assert report["source_accuracy"] == 1
    done = command("run", "q.onnx", "photos/cat/000.png", "photos/ant", "--top=1")
    assert done.stderr == ""
    assert [line.split()[1] for line in done.stdout.splitlines()] == ["cat"] + ["ant"] * 4


def test_a_description_of_the_first_version_is_read(run, pixels, tmp_path, command):
    def describe(text):
        model = onnx.load(tmp_path / "m.onnx")
        onnx.helper.set_model_props(model, {"headrace.data": text})
        onnx.save(model, tmp_path / "d.onnx")

    describe('{"version": 1, "classes": ["a", "b"], "mean": [0.5], "std": [2], "size": [4, 5]}')
    lines = run("d.onnx", "photos")
    assert {entry["name"] for entry in lines[0]["classes"]} == {"a", "b", "2"}
    expected = softmax(logits_of(as_input(pixels, 0.5, 2)))
    np.testing.assert_allclose(probabilities_in(lines), expected, atol=1e-5)
    for text, message in [('{"version": 2}', "upgrade Headrace"), ('{"std": [0]}', "a std is 0")]:
        describe(text)
        assert message in command("run", "d.onnx", "photos", status=1).stderr


@each(
    ("name", "contents"),
    [
        ("a.txt", "ant\nbee\ncat"),
        ("a.txt", "\ufeffant \r\nbee\r\ncat\r\n\r\n"),
        ("a.json", '["ant", "bee", "cat"]'),
        ("a.json", '{"2": ["n3", "cat"], "0": ["n1", "ant"], "1": ["n2", "bee"]}'),
        ("config.json", '{"depths": [2], "id2label": {"0": "ant", "1": "bee", "2": "cat"}}'),
    ],
)
def test_names_come_from_a_file(run, pixels, tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents.encode())
    [line] = run("m.onnx", "photos/ant/000.png", "--labels", name)
    assert {entry["index"]: entry["name"] for entry in line["classes"]} == dict(enumerate(NAMES))


@each(
    ("arguments", "status", "message"),
    [
        (
            ["photos", "--labels=four.txt"],
            2,
            'names 4 classes, but the model has 3; one of them may start with "b',
        ),
        (["photos", "--mean=123,116,103"], 2, "divide the mean and std by 255"),
        (["photos", "--std=1,2"], 2, "one for each of 3 channels"),
        (["photos", "--shape=image=1x3x9x9"], 2, "but the model takes float32 [batch, 3, 4, 5]"),
        (["photos", "four.txt"], 2, "is no image, folder, table or .jsonl"),
        (["photos", "absent.png"], 1, "absent.png"),
        (["photos", "--as=lines"], 2, "a model takes json or path"),
        (["empty"], 1, '"empty" has no PNG'),
        (["x.npy", "--top=3"], 2, "--top is for images and JSON lines"),
        (["-"], 1, "the input has no samples"),
    ],
)
def test_what_does_not_fit_is_refused(command, pixels, tmp_path, arguments, status, message):
    (tmp_path / "four.txt").write_text("background\nant\nbee\ncat\n")
    (tmp_path / "empty").mkdir()
    done = command("run", "m.onnx", *arguments, status=status)
    assert message in done.stderr and done.stdout == ""


@each("subcommand", ["bench", "profile"])
def test_timing_says_that_it_takes_no_images(command, pixels, subcommand):
    assert "give no input" in command(subcommand, "m.onnx", "photos", status=2).stderr


def test_a_folder_as_people_have_it(command, pixels, tmp_path):
    photos = tmp_path / "photos"
    (photos / "ant/001.png").write_text("no image")
    (photos / "ant/002.png").rename(photos / "ant/a\tb\x1b.PNG")
    for name in ["notes.txt", "Thumbs.db", "._000.png"]:
        (photos / name).touch()
    (photos / "bee/loop").symlink_to("..")
    os.mkfifo(photos / "pipe.png")
    done = command("run", "m.onnx", "photos", status=1)
    lines = [line.split("\t") for line in done.stdout.splitlines()]
    assert [len(line) for line in lines] == [4, 2] + [4] * 10
    assert lines[1] == ["photos/ant/001.png", "(failed)"] and "\x1b" not in done.stdout
    assert 'left out 2 files, such as "photos/pipe.png", "photos/notes.txt"' in done.stderr
    assert "--mean 0.485" in done.stderr and "1 sample failed" in done.stderr


def test_outputs_are_stacked_in_a_file_unless_a_sample_fails(command, pixels, tmp_path):
    command("run", "m.onnx", "photos", "-o", "y.npy", *NORMALISE)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), logits_of(as_input(pixels)), atol=1e-5)
    (tmp_path / "photos/ant/001.png").write_text("no image")
    assert "is not written" in command("run", "m.onnx", "photos", "-o", "z.npy", status=1).stderr
    assert not (tmp_path / "z.npy").exists()


def test_paths_come_from_standard_input_or_from_json(run, pixels):
    paths = ["photos/cat/003.png", "photos/ant/000.png"]
    expected = run("m.onnx", *paths)
    assert run("m.onnx", "--as=path", stdin="\n\n".join(paths)) == expected
    lines = f'{{"id": 7, "image": "{paths[0]}"}}\n"{paths[1]}"'
    assert run("m.onnx", "-", stdin=lines) == expected


def test_each_line_of_json_is_a_run(run, tmp_path):
    graph = hr.Graph()
    a, b = graph.input("a", np.float32, ["n", 2]), graph.input("b", np.float32, ["n", 1])
    graph.output(a * b), graph.save(tmp_path / "m.onnx")
    (tmp_path / "x.jsonl").write_text(
        '{"a": [1, 2], "b": 3}\n\n{"a": [1, 2, 3], "b": 3}\nno json\n{"b": [[2]], "a": [[4, 5]]}'
    )
    first, wrong, unreadable, last = run("m.onnx", "x.jsonl", status=1)
    assert (first, last) == ({"id": 1, "values": [[[3, 6]]]}, {"id": 4, "values": [[[8, 10]]]})
    assert wrong["error"].startswith('"x.jsonl": line 3: ') and "line 4" in unreadable["error"]


@each("orientation", range(1, 9))
@each("byte_order", "<>")
def test_a_photograph_is_turned_upright(command, tmp_path, orientation, byte_order):
    exif = Image.Exif()
    exif.endian, exif[0x0112] = byte_order, orientation
    Image.fromarray(integers(0, 256, 6, 9, 3, dtype=np.uint8)).save(tmp_path / "a.jpg", exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg")))
    graph = hr.Graph()
    graph.output(graph.op("Identity", graph.input("x", np.uint8, [1, *upright.shape])))
    graph.save(tmp_path / "m.onnx")
    command("run", "m.onnx", "a.jpg", "-o", "y.npy")
    np.testing.assert_allclose(np.load(tmp_path / "y.npy")[0], upright, atol=2)


def test_a_table_gets_the_numbers_that_the_model_has_for_its_classes(command, run, tmp_path):
    graph = hr.Graph()
    graph.output(graph.input("x", np.float32, ["n", 3]) @ graph.constant(normal(3, 5), "w"))
    graph.save(tmp_path / "m.onnx")
    rows = ["1,0,0,ant", "0,1,0,bee", "0,0,1,cat"]
    for source, target, kept in [("m", "t", rows), ("t", "u", rows[1:])]:
        (tmp_path / "a.csv").write_text("\n".join(["a,b,c,label", *kept]))
        command(
            "train", f"{source}.onnx", "a.csv", "-o", f"{target}.onnx", "--epochs=50", "--lr=0.1"
        )
        lines = run(f"{target}.onnx", "-", stdin="[0, 1, 0]\n[0, 0, 1]")
        assert [(line["classes"][0]["name"], len(line["classes"])) for line in lines] == [
            ("bee", 3),
            ("cat", 3),
        ]


def test_each_row_of_a_table_is_a_run(run, command, tmp_path):
    graph = hr.Graph()
    graph.output(graph.input("x", np.float32, ["n", 2]) * 2), graph.save(tmp_path / "m.onnx")
    for table in [
        "a;b\n1,5;2\n3;4\n",
        "label,a,b\nant,1.5,2\nbee,3,4\n",
        "a,b,label\n1.5,2,\n3,4,\n",
    ]:
        (tmp_path / "a.csv").write_text(table)
        assert [line["values"] for line in run("m.onnx", "a.csv")] == [[[[3, 4]]], [[[6, 8]]]]
    (tmp_path / "a.csv").write_text("id,a,b\n17,1,2\n")
    error = command("run", "m.onnx", "a.csv", status=1).stderr
    assert "3 columns of inputs, but the model takes 2" in error


def test_columns_go_by_the_names_that_they_had_in_training(run, command, tmp_path):
    graph = hr.Graph()
    graph.output(
        graph.input("x", np.float32, ["n", 2]) @ graph.constant(np.float32([[1], [10]]), "w")
    )
    graph.save(tmp_path / "m.onnx")

    def table(text):
        (tmp_path / "a.csv").write_text(text)
        return "a.csv"

    command("train", "m.onnx", table("width,height,y\n1,2,21\n"), "-o", "t.onnx")
    for text in ["id,Height,width\n7,3,4\n", "a,b\n4,3\n", "4,3\n"]:
        assert run("t.onnx", table(text))[0]["values"] == [[[34]]]
    assert 'a column "width"' in command("run", "t.onnx", table("height,w\n3,4\n"), status=1).stderr
    again = command("train", "t.onnx", table("y,height,width\n34,3,4\n"), "-o", "u.onnx", "--json")
    assert json.loads(again.stdout)["history"][0]["loss"] == 0
    done = command("train", "t.onnx", "a.csv", "-o", "u.onnx", "--target-column=width", status=1)
    assert "one of the model's inputs" in done.stderr


def test_as_many_classes_under_other_names_get_a_new_last_layer(command, pixels, tmp_path):
    hr.Trainer(classifier()).export(tmp_path / "m.onnx", class_names=["x", "y", "z"])
    assert "new last layer" in command("train", "m.onnx", "photos", "-o", "t.onnx").stderr
    assert "new last layer" not in command("train", "t.onnx", "photos", "-o", "u.onnx").stderr
    done = command("quantize", "m.onnx", "photos", "-o", "q.onnx", "--json")
    assert 'no class "ant"' in done.stderr and json.loads(done.stdout)["accuracy"] is None
    with pytest.raises(hr.InputError, match="classes are not the model's"):
        hr.Trainer(tmp_path / "m.onnx").fit(tmp_path / "photos")


def test_a_class_is_the_same_however_its_accents_are_spelt(command, pixels, tmp_path):
    (tmp_path / "photos/cat").rename(tmp_path / "photos/cafe\u0301")
    rows = [",".join(["1"] * 60 + [name]) for name in ["ant", "bee", "caf\u00e9", "cafe\u0301"]]
    (tmp_path / "a.csv").write_text("\n".join(rows))
    for data in ["photos", "a.csv"]:
        report = json.loads(command("train", "m.onnx", data, "-o", "t.onnx", "--json").stdout)
        assert report["classes"] == ["ant", "bee", "caf\u00e9"]


def test_a_run_that_resumes_keeps_its_last_layer(command, pixels, tmp_path):
    classifier(10).save(tmp_path / "m.onnx")
    trainer = hr.Trainer(tmp_path / "m.onnx")
    trainer.fit(as_input(pixels), np.arange(12) // 4)
    trainer.save(tmp_path / "wide.safetensors")
    for checkpoint, scores in [("wide", 10), ("new", 3), ("new", 3)]:
        resume = ["--checkpoint", f"{checkpoint}.safetensors", "--resume", "--epochs=2"]
        command("train", "m.onnx", "photos", "-o", "t.onnx", *resume, *NORMALISE)
        model = hr.Model(tmp_path / "t.onnx")
        assert model.outputs[0].shape[-1] == scores
        assert json.loads(model.metadata["headrace.data"])["std"] == [0.5, 0.25, 0.2]


@each("data", ["photos", "a.csv"])
def test_a_run_does_not_resume_on_other_classes(command, pixels, tmp_path, data):
    def train(names, status):
        (tmp_path / "a.csv").write_text("\n".join(",".join(["1"] * 60 + [name]) for name in names))
        resume = ["--checkpoint=c.safetensors", "--resume", "--epochs=1"]
        return command("train", "m.onnx", data, "-o", "t.onnx", *resume, status=status).stderr

    train(NAMES, status=0)
    trained = (tmp_path / "t.onnx").read_bytes()
    (tmp_path / "photos/ant").rename(tmp_path / "photos/wasp")
    error = train(["wasp", "bee", "cat"], status=1)
    assert '"c.safetensors"' in error and 'no class "wasp"' in error
    assert (tmp_path / "t.onnx").read_bytes() == trained


@each(
    ("name", "contents", "message"),
    [
        ("a.jsonl", b"[1]\n" * 60, "not read as samples; give a folder"),
        ("a.png", bytes(240), "not read as samples"),
        ("a.data", b"1,2\n" * 60, "it is text"),
    ],
)
def test_other_formats_do_not_pass_for_raw_samples(
    command, pixels, tmp_path, name, contents, message
):
    (tmp_path / name).write_bytes(contents)
    assert message in command("quantize", "m.onnx", name, "-o", "q.onnx", status=1).stderr


def test_a_folder_that_is_left_out_is_not_called_a_file(command, pixels, tmp_path):
    write_folder(tmp_path / "photos/ant", ["more"])
    assert "left out 1 whole folder" in command("train", "m.onnx", "photos", "-o", "t.onnx").stderr


def test_paths_in_the_wrong_place_get_advice(command, pixels, tmp_path):
    (tmp_path / "list.txt").write_text(path := "photos/ant/000.png\n")
    assert "put < before" in command("run", "m.onnx", "list.txt", "--as=path", status=2).stderr
    assert "give --as path" in command("run", "m.onnx", "-", stdin=path, status=1).stderr


def test_a_mistyped_subcommand_is_named(command):
    assert (
        'no subcommand "quantise"; did you mean "quantize"' in command("quantise", status=2).stderr
    )
    assert 'no subcommand "lst"; did you mean "list"' in command("cache", "lst", status=2).stderr


def write_flow(folder, stage, **options):
    (folder / "stages.py").write_text(stage)
    nodes = [{"name": "stage", "python": "stages.py:stage", "inputs": ["x"], **options}]
    flow = {"version": 1, "inputs": ["x"], "nodes": nodes, "outputs": ["stage"]}
    (folder / "flow.json").write_text(json.dumps(flow))


@each("dash", [[], ["-"]])
def test_a_pipeline_takes_the_paths_that_find_prints(run, tmp_path, dash):
    write_flow(tmp_path, "def stage(path):\n    return open(path).read()")
    (tmp_path / "a b").write_text("one"), (tmp_path / "c").write_text("two")
    lines = run("flow.json", *dash, "--as", "path", stdin="./a b\n./c\n")
    assert [(line["file"], *line["values"]) for line in lines] == [("./a b", "one"), ("./c", "two")]


@each(
    "stage",
    [
        "import json\ndef stage(text):\n    return json.loads(text)",
        "class stage:\n    def __init__(self):\n        1 / 0\n    def __call__(self, text): pass",
        "import os\n\nos.absent",
    ],
    ids=["call", "start", "import"],
)
@each("place", ["thread", "process"])
def test_a_failing_stage_gives_its_file_and_line(command, tmp_path, stage, place):
    write_flow(tmp_path, stage, place=place)
    assert f"(at {tmp_path}/stages.py:3)" in command("run", "flow.json", stdin="x", status=1).stderr
