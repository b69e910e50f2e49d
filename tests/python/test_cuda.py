"""Models on a GPU. Without --gpu, it is the emulator in tests/cuda."""

import ctypes
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_close, dense_model, load, make_model, node, normal, spec

import headrace as hr

WEIGHTS = normal(8, 8, seed=1)


def dense(**options):
    return load(dense_model(WEIGHTS), device="cuda", **options)


def mixed_model():
    """The GPU has no TopK."""
    nodes = [
        node("MatMul", ["x", "w"], ["product"], name="dense"),
        node("Softmax", ["product"], ["shares"], name="shares"),
        node("TopK", ["shares", "k"], ["best", "where"], name="top"),
        node("Log", ["best"], ["y"], name="log"),
    ]
    weights = {"w": WEIGHTS, "k": np.array([3])}
    return make_model(nodes, [spec("x", ["batch", 8])], [spec("y")], weights)


def network():
    """A convolution by each method, with a residual, and then a classifier."""
    shapes = {"a": (32, 3, 3, 3), "b": (32, 32, 3, 3), "c": (32, 1, 3, 3), "d": (32, 32, 1, 1)}
    weights = {name: normal(*shape, seed=ord(name)) / 6 for name, shape in shapes.items()}
    nodes = [
        node("Conv", ["x", "a", "bias"], ["x1"], strides=[2, 2], pads=[1] * 4),
        node("Relu", ["x1"], ["x2"]),
        node("Conv", ["x2", "b", "bias"], ["x3"], pads=[1] * 4),
        node("Conv", ["x3", "c"], ["x4"], pads=[1] * 4, group=32),
        node("HardSwish", ["x4"], ["x5"]),
        node("Conv", ["x5", "d", "bias"], ["x6"]),
        node("Add", ["x6", "x2"], ["x7"]),
        node("MaxPool", ["x7"], ["x8"], kernel_shape=[2, 2]),
        node("GlobalAveragePool", ["x8"], ["x9"]),
        node("Flatten", ["x9"], ["y"]),
    ]
    inputs = [spec("x", ["batch", 3, "height", "width"])]
    return make_model(nodes, inputs, [spec("y")], {**weights, "bias": normal(32)})


def expected_of(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})


def kernels_in(folder):
    summary = json.loads(next(folder.rglob("summary*.json")).read_text())
    return {row["kernel"]: row for row in summary["operators"]}


def test_a_network_matches_onnxruntime_as_shapes_come_and_go():
    model = load(network(), device="cuda")
    model.run([normal(1, 3, 9, 9)])
    weight_bytes = model.stats()["weight_bytes"]
    for seed, size in enumerate([9, 9, 9, 21, 9, 21, 21]):
        x = normal(size // 9, 3, size, 9, seed=seed)
        assert_close(model.run([x]), expected_of(network(), x), 1e-5)
    assert (model.stats()["compiles"], model.stats()["weight_bytes"]) == (2, weight_bytes)


def test_threads_and_streams_share_a_model():
    model, streams = dense(), [hr.Stream(), hr.Stream()]
    inputs = [normal(1 + seed % 3, 8, seed=seed) for seed in range(60)]
    futures = [model.run_async([x], stream=streams[i % 2]) for i, x in enumerate(inputs)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: model.run([x]), inputs))
    for x, result, future in zip(inputs, results, futures, strict=True):
        assert_close([*result, *future.result()], [x @ WEIGHTS] * 2)


def test_outputs_are_where_the_inputs_are():
    model, x = dense(), normal(3, 8)
    assert isinstance(model.run([x])[0], np.ndarray)
    (y,) = model.run([hr.DeviceTensor(x)])
    assert (type(y), y.device, y.shape, y.dtype) == (hr.DeviceTensor, "cuda", (3, 8), np.float32)
    assert_close(y.numpy(), x @ WEIGHTS)
    assert_close(np.asarray(model.run_async([y]).result()[0]), x @ WEIGHTS @ WEIGHTS)
    assert_close(model.run([hr.DeviceTensor(x.astype(float))])[0].numpy(), x @ WEIGHTS)
    assert_close(load(dense_model(WEIGHTS), device="cpu").run([y]), [x @ WEIGHTS @ WEIGHTS])


class Foreign:
    """Another library's array, of which only DLPack is known."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_buffers_and_frozen_inputs_on_the_device_are_used_in_place():
    first, second = dense(), dense()
    between = hr.DeviceTensor(np.zeros((2, 8), np.float32))
    second.load(frozen_inputs={"x": Foreign(between)})
    for seed in range(3):
        x = normal(2, 8, seed=seed)
        first.run([x], outputs=[Foreign(between)])
        assert_close(second.run([]), [x @ WEIGHTS @ WEIGHTS])


def test_a_tensor_on_a_second_gpu_is_asked_for_while_that_gpu_is_current(request):
    if "cuda:1" not in hr.devices():
        pytest.skip("it needs two GPUs")
    x = normal(2, 8)
    if request.config.getoption("--gpu"):
        given = pytest.importorskip("torch").from_numpy(x).to("cuda:1")
    else:
        tensor = hr.DeviceTensor(x, "cuda:1")
        current_gpu = ctypes.CDLL(os.environ["HEADRACE_CUDA_MODULE"]).emulated_current_gpu

        def as_pytorch_does(**options):
            if current_gpu() != 1:
                raise BufferError("Can't export tensors on a different CUDA device index")
            return tensor.__dlpack__(**options)

        given = Foreign(tensor)
        given.__dlpack__ = as_pytorch_does
    (y,) = load(dense_model(WEIGHTS), device="cuda:1").run([given])
    assert y.device == "cuda:1"
    assert_close(y.numpy(), x @ WEIGHTS)
    assert_close(dense().run([given]), [x @ WEIGHTS])
    buffer = hr.DeviceTensor(np.zeros_like(x), "cuda:1")
    dense().run([hr.DeviceTensor(x)], outputs=[buffer])
    assert_close(buffer.numpy(), x @ WEIGHTS)


def test_a_failed_tuning_is_told_of_and_is_not_kept(request, command, tmp_path):
    if request.config.getoption("--gpu"):
        pytest.skip("only the emulator fails on request")
    onnx.save(dense_model(WEIGHTS), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x := normal(2, 8))

    def run(**environment):
        options = ["--device", "cuda", "--cache-dir", "cache", "-o", "y.npy"]
        done = command("run", "m.onnx", "x.npy", *options, HEADRACE_LOG="info", **environment)
        assert_close(np.load(tmp_path / "y.npy"), x @ WEIGHTS)
        return done.stderr

    for _ in range(2):
        assert "slow kernel until the model is loaded again" in run(EMULATED_ALGORITHMS_FAIL="1")
    assert "kernel" not in run()


def test_pytorch_shares_memory_and_is_waited_for(request):
    if not request.config.getoption("--gpu"):
        pytest.skip("it needs a real GPU")
    torch = pytest.importorskip("torch")
    model, x = dense(), normal(4, 8)
    given, there = torch.zeros(4, 8, device="cuda"), torch.from_numpy(x).cuda()
    model.run([given])
    for stream in [torch.cuda.default_stream(), torch.cuda.Stream()]:
        given.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)
            (y,) = model.run([given.copy_(there)])
        assert_close(y.numpy(), x @ WEIGHTS)
    torch.from_dlpack(y).zero_()
    assert not y.numpy().any()
    with pytest.raises(hr.InputError, match=r'input "x" is on a GPU but is not packed'):
        model.run([torch.zeros(8, 4, device="cuda").T])


def test_shapes_that_depend_on_data_on_the_device():
    nodes = [
        node("Relu", ["x"], ["kept"]),
        node("NonZero", ["kept"], ["where"]),
        node("Reshape", ["where", "shape"], ["y"]),
    ]
    inputs = [spec("x", [4]), spec("shape", [1], np.int64)]
    model = load(make_model(nodes, inputs, [spec("y", None, np.int64)]), device="cuda")
    given = [hr.DeviceTensor(np.float32([1, -1, 0, 2])), hr.DeviceTensor(np.array([-1]))]
    assert model.run(given)[0].numpy().tolist() == [0, 3]


def test_variables_keep_their_values():
    graph = hr.Graph()
    total = graph.variable("total", np.zeros(3, np.float32))
    updated = total + graph.input("x", np.float32, [3])
    graph.assign(total, updated)
    graph.output(updated)
    model, ones = hr.Model(graph, device="cuda"), np.ones(3, np.float32)
    for x in [ones, hr.DeviceTensor(ones), ones]:
        model.run([x])
    assert model.variables["total"].get().tolist() == [3, 3, 3]


def test_a_pipeline_gives_functions_and_its_caller_arrays():
    first = hr.FlowNode(hr.GraphPp(dense()))(hr.FlowData("x"))
    second = hr.FlowNode(hr.GraphPp(dense()))(first)
    kind = hr.FlowNode(lambda y: type(y).__name__)(second)
    batched = hr.FlowNode(hr.GraphPp(dense()), batch=hr.Batch(4, timeout_ms=1))(second)
    inputs = [normal(1, 8, seed=seed) for seed in range(9)]
    with hr.FlowGraph([kind, batched]) as flow:
        for x, result in zip(inputs, flow.map(inputs), strict=True):
            assert result.values[0] == "ndarray"
            assert_close(result.values[1], x @ WEIGHTS @ WEIGHTS @ WEIGHTS)


@pytest.mark.parametrize(
    ("options", "on_gpu"),
    [
        ({"device": "cuda"}, {"cublas", "softmax", "gather", "formula"}),
        ({"device": "cuda", "placement": {"Softmax": "cpu", "log": "cpu"}}, {"cublas", "gather"}),
        ({"device": "cpu", "placement": {"MatMul": "cuda"}}, {"cublas"}),
        ({"device": "cpu", "placement": {"MatMul": "cuda", "dense": "cpu"}}, set()),
    ],
)
def test_placement_and_the_profile_of_it(options, on_gpu, tmp_path):
    model, x = load(mixed_model(), **options), normal(5, 8)
    with hr.profile(tmp_path):
        for _ in range(3):
            assert_close(model.run([x]), expected_of(mixed_model(), x))
    kernels = kernels_in(tmp_path)
    assert {name[5:] for name in kernels if name.startswith("cuda ")} == on_gpu
    assert all(row["total_us"] > 0 for row in kernels.values())


def test_the_command_says_what_runs_on_the_cpu_and_why(command, tmp_path):
    onnx.save(mixed_model(), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x := normal(2, 8))
    plan = command("inspect", "m.onnx", "--plan", "--device", "cuda", "--dim", "batch=2").stdout
    (line,) = [line for line in plan.splitlines() if "on the CPU" in line]
    assert "top_k" in line and "CUDA has no kernel for this operation" in line
    command("run", "m.onnx", "x.npy", "--device", "cuda", "-o", "y.npy")
    assert_close([np.load(tmp_path / "y.npy")], expected_of(mixed_model(), x))


def test_the_cache_keeps_machine_code_apart_from_the_cpus_plans(python, tmp_path):
    onnx.save(network(), tmp_path / "m.onnx")
    script = """
        model = hr.Model("m.onnx", device="{}", cache_dir="cache")
        np.save("y.npy", model.run([np.load("x.npy")])[0])
        print(model.stats()["cache_hits"])
    """
    np.save(tmp_path / "x.npy", x := normal(1, 3, 9, 9))
    assert [python(script.format(device), HEADRACE_LOG="off") for device in ["cpu", "cuda"]] == [
        "0",
        "0",
    ]
    first = np.load(tmp_path / "y.npy")
    # Without a PATH, the emulator cannot compile.
    assert python(script.format("cuda"), PATH="/nowhere", HEADRACE_LOG="off") == "1"
    assert np.array_equal(np.load(tmp_path / "y.npy"), first)
    assert_close([first], expected_of(network(), x))


def test_running_out_of_memory_costs_only_that_run():
    """Each of 200 products is needed again at the end, so all are in memory at once."""
    graph = hr.Graph()
    x = graph.input("x", np.float32, ["rows", 1])
    parts = [graph.op("Transpose", x + float(i)) * x for i in range(200)]
    total = graph.op("ReduceSum", graph.op("Max", *[graph.op("ReduceMax", p) for p in parts]))
    ends = [graph.op("ReduceMin", part / total) for part in parts]
    graph.output(graph.op("Min", *ends))
    model = hr.Model(graph, device="cuda")
    with pytest.raises(hr.Error, match="the GPU is out of memory"):
        model.run([np.ones((40_000, 1), np.float32)])
    assert model.run([np.ones((2, 1), np.float32)])[0].item() == pytest.approx(1 / 200)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, 'the device is "gpu", but must be "cpu", "cuda" or "cuda:N"'),
        ({"device": "cuda:-1"}, "but must be"),
        ({"device": 0}, "the device is 0"),
        ({"device": "cuda:99"}, 'there is no such GPU; use one of "cuda"'),
        ({"placement": {"Matmul": "cpu"}}, 'neither a node nor an operator type.*mean "MatMul"'),
        ({"placement": ["MatMul"]}, "placement maps"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(hr.InputError, match=message):
        load(dense_model(WEIGHTS), **options)


def test_an_arena_is_refused():
    with pytest.raises(hr.InputError, match="takes no arena"):
        dense().load(arena=np.zeros(1 << 20, np.uint8))


def test_whatever_is_missing_is_named(python, tmp_path):
    script = """
        print(hr.devices())
        try:
            hr.DeviceTensor([1.0])
        except hr.Error as error:
            print(error)
    """

    def complaint(module):
        names, message = python(
            script, HEADRACE_CUDA_MODULE=str(module), CUDA_VISIBLE_DEVICES=""
        ).splitlines()
        assert names == "['cpu']"
        return message

    assert "is missing; build Headrace where CUDA" in complaint(tmp_path / "absent.so")
    (tmp_path / "cut.so").write_bytes(b"\x7fELF")
    assert "cannot be loaded" in complaint(tmp_path / "cut.so")
    library = Path(hr.get_library_dir(), "libheadrace.so")
    assert "is not this version's CUDA module" in complaint(library)
    if library.with_name("libheadrace_cuda.so").exists():
        lacking = "finds no GPU" if shutil.which("nvidia-smi") else "driver is missing"
        assert lacking in complaint("")
