import io
import os
import pickle
import time
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper
from support import assert_close, dense_model, load, make_model, node, normal, spec

import headrace as hr

SMALL, LARGE = normal(40, 30), normal(1100, 1001)  # The second is large enough to be mapped.


def check_dense(model, weights, rows=3):
    x = normal(rows, len(weights))
    assert_close(model.run([x])[0], x @ weights)


def save_with_data(weights, path, location="weights.bin"):
    onnx.save(dense_model(weights), path, save_as_external_data=True, location=location)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nothing\.onnx") as caught:
        hr.Model(tmp_path / "nothing.onnx")
    assert isinstance(caught.value, hr.Error)
    with pytest.raises(hr.Error, match="it is a folder"):
        hr.Model(tmp_path)


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (zipped(), "PyTorch"),
        (pickle.dumps({}), "PyTorch"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"\x14\0\0\0ORTM\0\0", "own .ort format"),
        (
            b"just some words",
            'not an ONNX, TFLite, circle or TensorFlow model: it starts with "just some',
        ),
    ],
    ids=range(8),
)
def test_other_kinds_of_file_are_named(tmp_path, contents, message):
    (path := tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(hr.ModelError, match=rf"model\.onnx.*{message}"):
        hr.Model(path)


def test_a_file_cut_off_anywhere():
    whole = dense_model(normal(2, 2)).SerializeToString()
    for size in range(1, len(whole)):
        with pytest.raises(hr.ModelError, match="cut off"):
            hr.Model(whole[:size])


def test_damage_gives_an_error_or_an_answer_but_never_a_crash(python, tmp_path):
    nodes = [
        node("Conv", ["x", "w"], ["a"], pads=[1, 1, 1, 1], strides=[2, 1]),
        node("MaxPool", ["a"], ["b"], kernel_shape=[2, 2]),
        node("Pad", ["b", "pads"], ["c"], mode="reflect"),
        node("Transpose", ["c"], ["d"], perm=[0, 2, 3, 1]),
        node("Reshape", ["d", "shape"], ["e"]),
        node("Gather", ["e", "shape"], ["y"], axis=1),
    ]
    weights = {"w": normal(2, 1, 2, 2), "pads": [0, 0, 1, 0, 0, 0, 0, 1], "shape": [2, -1]}
    whole = make_model(nodes, [spec("x", [1, 1, 4, 4])], [spec("y")], weights).SerializeToString()
    (tmp_path / "whole.onnx").write_bytes(whole)
    # One wrong byte can make a valid model that needs gigabytes, so memory is capped.
    answers = python(
        """
        import resource
        resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
        whole, random, answers = open("whole.onnx", "rb").read(), np.random.default_rng(0), 0
        for _ in range(5000):
            damaged = bytearray(whole)
            damaged[random.integers(len(whole))] = random.choice([0, 1, 255, random.integers(256)])
            try:
                hr.Model(damaged).run([np.ones((1, 1, 4, 4), np.float32)])
                answers += 1
            except hr.Error as error:
                assert "internal error" not in str(error), error
        print(answers)
    """,
        HEADRACE_THREADS="2",
    )
    assert 100 < int(answers) < 4000


def test_one_error_lists_everything_unsupported():
    branch = helper.make_graph([node("Hidden", [], ["z"])], "branch", [], [spec("z")])
    nodes = [
        node("Frobnicate", ["x"], ["a"], name="first"),
        node("Frobnicate", ["a"], ["b"]),
        node("Relu", ["b"], ["c"], domain="com.example"),
        node("Choose", ["c"], ["y"], then_branch=branch),
    ]
    with pytest.raises(hr.ModelError) as caught:
        load(make_model(nodes, [spec("x")], [spec("y")]))
    for part in [
        'Frobnicate at opset 17, in node "first"',
        "1 more",
        "com.example.Relu",
        "Choose",
        "Hidden",
    ]:
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Relu", ["nowhere"], ["y"])], 'reads "nowhere"'),
        ([node("Relu", ["x"], ["z"])], 'output "y"'),
        ([node("Relu", ["x"], ["y"]), node("Abs", ["x"], ["y"])], 'two values are named "y"'),
        (
            [node("Abs", ["a"], ["y"]), node("Add", ["x", "a"], ["a"], name="loop")],
            'cycle through node "loop"',
        ),
        ([node("Add", ["x"], ["y"])], "1 input, but takes 2"),
        ([node("Softmax", ["x"], ["y"], axes=1)], 'no attribute "axes"'),
        ([node("Softmax", ["x"], ["y"], axis="last")], "must be an integer"),
        ([node("Softmax", ["x"], ["y"], axis=2)], "axis 2 is out of range"),
        ([node("Shape", ["x"], ["y"])], "declared as float32"),
    ],
)
def test_a_broken_graph(nodes, message):
    with pytest.raises(hr.ModelError, match=message):
        load(make_model(nodes, [spec("x", [2])], [spec("y")])).compile()


def test_nodes_out_of_order_and_false_shape_hints():
    nodes = [node("Neg", ["a"], ["y"]), node("Abs", ["x"], ["a"])]
    model = load(make_model(nodes, [spec("x", [-1, "", "n", "n"])], [spec("y", [7])]))
    assert model.inputs[0].shape == [None, None, "n", "n"]
    assert_close(model.run([x := normal(1, 2, 3, 4)])[0], -abs(x))


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "int8", "int32", "int64", "uint32", "uint64", "bool"]
)
def test_weights_in_typed_fields(dtype):
    values = np.array([0, 1, -3, 100]).astype(dtype)
    proto = make_model([node("Identity", ["w"], ["y"])], [], [spec("y", [4], dtype)])
    proto.graph.initializer.append(
        helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), [4], values)
    )
    assert_close(load(proto).run([])[0], values, 0)


@pytest.mark.parametrize("weights", [SMALL, LARGE], ids=["copied", "mapped"])
def test_external_data_through_links_from_another_folder(tmp_path, monkeypatch, weights):
    store, snapshot = tmp_path / "blobs", tmp_path / "größe 模型"
    store.mkdir(), snapshot.mkdir()
    save_with_data(weights, store / "model.onnx")
    for index, name in enumerate(["model.onnx", "weights.bin"]):
        (snapshot / name).symlink_to((store / name).rename(store / str(index)))
    monkeypatch.chdir(tmp_path)
    check_dense(hr.Model("größe 模型/model.onnx"), weights)


@pytest.mark.parametrize("linked", ["weights/all.bin", "weights"])
@pytest.mark.parametrize("is_model_a_link", [False, True])
def test_external_data_that_a_link_takes_elsewhere_is_refused(tmp_path, linked, is_model_a_link):
    (folder := tmp_path / "model").joinpath("weights").mkdir(parents=True)
    save_with_data(SMALL, path := folder / "model.onnx", "weights/all.bin")
    if is_model_a_link:
        (tmp_path / "blobs").mkdir()
        path.symlink_to(path.rename(tmp_path / "blobs/0"))
    (folder / linked).symlink_to((folder / linked).rename(folder / "moved"))
    check_dense(hr.Model(path), SMALL)
    (folder / "moved").symlink_to((folder / "moved").rename(tmp_path / "model-outside"))
    with pytest.raises(hr.ModelError, match=r"leads out of the model's folder to .*model-outside"):
        hr.Model(path)


def test_files_without_an_end_are_refused_by_name(python):
    with pytest.raises(OSError, match='"/dev/zero": it is a device'):
        hr.Model("/dev/zero")
    message = python(
        """
        import resource, subprocess
        source = subprocess.Popen(["yes"], stdout=subprocess.PIPE)
        os.symlink(f"/proc/self/fd/{source.stdout.fileno()}", "endless")
        resource.setrlimit(resource.RLIMIT_DATA, (2**28, 2**28))
        try:
            hr.Model("endless")
        except OSError as error:
            print(error)
        source.kill()
    """
    )
    assert '"endless": it does not fit in memory' in message


def test_a_name_that_is_not_utf8(tmp_path):
    (path := tmp_path / os.fsdecode(b"caf\xe9.onnx")).write_bytes(
        dense_model(SMALL).SerializeToString()
    )
    check_dense(hr.Model(path), SMALL)


@pytest.mark.parametrize("location", ["../weights.bin", "a/../../weights.bin", "{}/weights.bin"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    save_with_data(SMALL, tmp_path / "model.onnx")
    proto = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(tmp_path)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/model.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(hr.ModelError, match=r"weights\.bin.*not a path inside"):
        hr.Model(tmp_path / "inner/model.onnx")


def test_external_data_that_is_short_missing_or_out_of_reach(tmp_path):
    save_with_data(SMALL, path := tmp_path / "model.onnx")
    with pytest.raises(hr.ModelError, match="open the model by its path"):
        hr.Model(path.read_bytes())
    os.truncate(tmp_path / "weights.bin", 100)
    with pytest.raises(hr.ModelError, match=r'tensor "w".*has only 100'):
        hr.Model(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(FileNotFoundError, match=r"weights\.bin"):
        hr.Model(path)


def test_a_file_that_is_overwritten_gives_the_old_answers_or_an_error(tmp_path):
    onnx.save(dense_model(LARGE), path := tmp_path / "model.onnx")
    used, unused = hr.Model(path), hr.Model(path)
    check_dense(used, LARGE)
    path.write_bytes(b"gone")
    check_dense(used, LARGE, rows=9)
    with pytest.raises(hr.ModelError, match="was changed after it was opened"):
        check_dense(unused, LARGE)


@pytest.mark.parametrize(
    "then",
    [
        lambda path: None,
        lambda path: path.chmod(0o400),
        lambda path: path.rename(path.with_name("old")),
        lambda path: path.with_name("link").hardlink_to(path),
    ],
)
def test_a_file_that_is_overwritten_under_its_old_size_and_date(tmp_path, then):
    onnx.save(dense_model(LARGE), path := tmp_path / "model.onnx")
    model, date = hr.Model(path), path.stat()
    time.sleep(0.02)  # The clock of a file system is coarse.
    onnx.save(dense_model(-LARGE), path)
    os.utime(path, ns=(date.st_atime_ns, date.st_mtime_ns))
    then(path)
    with pytest.raises(hr.ModelError, match="was changed after it was opened"):
        check_dense(model, LARGE)


def test_a_file_that_is_cut_short_while_it_is_being_read(python, tmp_path):
    onnx.save(dense_model(normal(3000, 3000)), tmp_path / "whole.onnx")
    # The file's pages come into memory only while a call reads them.
    refusals = python(
        """
        import shutil
        def cut_when_read():
            while not done.is_set():
                mapping = open("/proc/self/smaps").read().partition("model.onnx")[2]
                if mapping and int(mapping.partition("Rss:")[2].split()[0]) > 8000:
                    return os.truncate("model.onnx", 0)
        x = np.ones((1, 3000), np.float32)
        expected, refusals = hr.Model("whole.onnx").run([x])[0], 0
        for _ in range(20):
            shutil.copy("whole.onnx", "model.onnx")
            done = threading.Event()
            (cutter := threading.Thread(target=cut_when_read)).start()
            try:
                assert (hr.Model("model.onnx").run([x])[0] == expected).all()
            except hr.ModelError as error:
                refusals += "was changed after it was opened" in str(error)
            done.set()
            cutter.join()
        print(refusals)
    """
    )
    assert int(refusals) > 0


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.unlink(),
        lambda path: path.chmod(0o400),
        lambda path: path.rename(path.with_name("old")),
        lambda path: path.with_name("link").hardlink_to(path),
        lambda path: (path.with_name("new").touch(), path.with_name("new").replace(path)),
    ],
)
def test_what_leaves_the_contents_alone_is_safe(tmp_path, change):
    onnx.save(dense_model(LARGE), path := tmp_path / "model.onnx")
    model = hr.Model(path)
    time.sleep(0.02)
    change(path)
    check_dense(model, LARGE)


def test_a_weight_that_is_cut_to_the_input_survives_its_file(tmp_path):
    nodes = [
        node("Shape", ["x"], ["n"], end=1),
        node("Slice", ["w", "zero", "n"], ["rows"]),
        node("Add", ["x", "rows"], ["y"]),
    ]
    proto = make_model(nodes, [spec("x", ["n", 1001])], [spec("y")], {"w": LARGE, "zero": [0]})
    onnx.save(proto, path := tmp_path / "model.onnx")
    model = hr.Model(path)
    for rows in (2, 900, 5):
        assert_close(model.run([np.zeros((rows, 1001), np.float32)])[0], LARGE[:rows], 0)
        path.write_bytes(b"")


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_tensor_with_too_few_axes_for_its_operator(op, shape):
    model = make_model([node(op, ["x"], ["y"], kernel_shape=[2])], [spec("x")], [spec("y")])
    with pytest.raises(hr.InputError, match=r"too few axes|spatial axes"):
        load(model).run([np.ones(shape, np.float32)])
