"""The scheduler, its profiling mode and its measurements. Without --gpu, on the emulator."""

import json
import re

import numpy as np
import onnx
import pytest
from support import assert_close, load, make_model, node, normal, spec

import headrace as hr

PROFILING = {"scheduler": True, "profiling_mode": True, "executor": "dataflow"}
X, W = normal(4, 8), normal(8, 8, seed=1)


def model():
    """A product feeds a sine and a softmax, which are both outputs."""
    nodes = [
        node("MatMul", ["x", "w"], ["p"], name="dense"),
        node("Sin", ["p"], ["s"], name="sine"),
        node("Softmax", ["p"], ["t"], name="shares"),
    ]
    return make_model(nodes, [spec("x", [4, 8])], [spec("s"), spec("t")], {"w": W})


def check(loaded):
    powers = np.exp(X @ W)
    assert_close(loaded.run([X]), [np.sin(X @ W), powers / powers.sum(1, keepdims=True)])


@pytest.fixture
def measured(tmp_path):
    check(load(model(), device="cuda", cache_dir=tmp_path / "cache", **PROFILING))
    (path,) = (tmp_path / "cache").glob("times-*.json")
    return path


def pretend(path, transfer, **times):
    """Times are for the CPU and the device."""
    kinds = {"to device": transfer, "to host": transfer}
    for op, pair in times.items():
        kinds |= {
            f"{side} {op} float32": t for side, t in zip(["cpu", "device"], pair, strict=True)
        }
    samples = {kind: [[10**9, time]] for kind, time in kinds.items() if time is not None}
    path.write_text(json.dumps({"version": 1, "times": samples}))


def on_device(path, **options):
    """From the dump, in which each node has its back end's name and colour."""
    folder = path.parents[1]
    given = {"device": "cuda", "scheduler": True, "cache_dir": path.parent} | options
    check(load(model(), dump_level=1, dump_dir=folder, **given))
    boxes = re.findall(
        r'\\n(\w+)\\n(cpu|cuda)", style=filled, fillcolor=(\w+)',
        (folder / "after_lower_subg-0.dot").read_text(),
    )
    assert len(boxes) == 3
    assert {box[1:] for box in boxes} <= {("cpu", "lightblue"), ("cuda", "palegreen")}
    return {name for name, side, _ in boxes if side == "cuda"}


def test_profiling_measures_each_operation_on_each_side_and_the_transfers(measured):
    times = json.loads(measured.read_text())["times"]
    kernels = {
        f"{side} {op} float32" for side in ["cpu", "device"] for op in ["matmul", "sin", "softmax"]
    }
    assert set(times) == kernels | {"to device", "to host"}
    assert [size for size, _ in times["cpu matmul float32"]] == [2 * 4 * 8 * 8]
    assert all(time > 0 for samples in times.values() for _, time in samples)


def test_schedules_worked_by_hand(measured):
    # The product ends at 10 + 20 on the device, against 100. From there the softmax takes 10 + 50
    # on the CPU against 55, and the sine 10 + 30 against 45.
    pretend(measured, 10, matmul=(100, 20), sin=(30, 45), softmax=(50, 55))
    assert on_device(measured) == {"dense", "shares"}
    pretend(measured, 90, matmul=(100, 20), sin=(30, 45), softmax=(50, 55))
    assert on_device(measured) == set()
    # Both are quicker on the device. But that is busy until 70, and the CPU ends the sine at 80.
    pretend(measured, 10, matmul=(100, 20), sin=(40, 30), softmax=(90, 40))
    assert on_device(measured, executor="dataflow") == {"dense", "sine", "shares"}
    assert on_device(measured, executor="parallel") == {"dense", "shares"}


def test_placement_wins_and_what_is_unmeasured_is_not_chosen(measured):
    pretend(measured, 0, matmul=(1, 99), sin=(None, 99), softmax=(99, None))
    assert on_device(measured) == {"sine"}
    assert on_device(measured, placement={"dense": "cuda", "Sin": "cpu"}) == {"dense"}


def test_new_measurements_make_new_plans(measured):
    def hits():
        loaded = load(model(), device="cuda", scheduler=True, cache_dir=measured.parent)
        check(loaded)
        return loaded.stats()["cache_hits"]

    assert [hits(), hits()] == [0, 1]
    check(load(model(), device="cuda", cache_dir=measured.parent, **PROFILING))
    assert [hits(), hits()] == [0, 1]


@pytest.mark.parametrize(
    "text", ["", "[1", '{"version": 2, "times": {}}', '{"version": 1, "times": {"a": [[0, "b"]]}}']
)
def test_a_damaged_file_counts_as_no_measurements(measured, text, capfd):
    measured.write_text(text)
    assert on_device(measured) == {"dense", "sine", "shares"}
    assert capfd.readouterr().err.count("compile the model once in profiling mode") == 1


def test_the_command_measures_explains_and_clears(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_DIR", "cache")
    onnx.save(model(), tmp_path / "m.onnx")
    options = ["m.onnx", "--device", "cuda", "--scheduler"]
    command("compile", *options, "--executor", "dataflow", "--profiling-mode")
    (path,) = (tmp_path / "cache").glob("times-*.json")
    pretend(path, 0, matmul=(9, 1), sin=(1, 9), softmax=(9, 1))
    plan = command("inspect", *options, "--plan", "--place", "shares=cpu").stdout
    assert re.findall(r"= (\w+)\(.*on the CPU: the (\w+)", plan) == [
        ("sin", "scheduler"),
        ("softmax", "options"),
    ]
    command("cache", "clear")
    assert not path.exists()


def test_on_the_cpu_alone_it_ranks_the_steps():
    check(load(model(), device="cpu", **PROFILING))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (PROFILING | {"scheduler": False}, "scheduler must be enabled during profiling"),
        (PROFILING | {"executor": "linear"}, 'works only with the "dataflow" executor'),
        (PROFILING | {"executor": "parallel"}, 'works only with the "dataflow" executor'),
        ({"scheduler": True, "device": "cpu", "executor": "linear"}, "nothing to choose"),
        ({"scheduler": "heft"}, "must be True or False"),
        ({"executor": None}, "the executor is None"),
    ],
)
def test_bad_options(options, message):
    for kind in [hr.Model, hr.Trainer]:
        with pytest.raises(hr.InputError, match=message):
            kind(model().SerializeToString(), **options)
