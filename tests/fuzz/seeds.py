"""Writes the files that the fuzzers start from, in a folder for each target."""

import hashlib
import io
import json
import shutil
import sys
import zipfile
from pathlib import Path
from unittest import mock

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

import headrace as hr

TESTS = Path(__file__).parents[1] / "python"
sys.path.insert(0, str(TESTS))
# The small models that these open are the seeds, so a new operator's test is one too.
SUITES = ["operators", "fused_operators", "quantised", "control_flow"]
SUITES += ["tensorflow", "trees", "tabular_operators", "strings"]
SUITES += ["tflite_operators", "tflite_quantised", "tflite_state"]
OUT = Path(sys.argv[1])
LARGEST = 16 << 10


def keep(target, content):
    if len(content) <= LARGEST:
        (OUT / target).mkdir(parents=True, exist_ok=True)
        (OUT / target / hashlib.sha1(content).hexdigest()).write_bytes(content)


def with_long_names(content, identifier):
    """As real files have. Only a long string owns memory that can be freed twice."""
    model = schema.ModelT.InitFromPackedBuf(content)
    for graph in model.subgraphs:
        for tensor in graph.tensors or []:
            tensor.name = b"sequential/layer/" + (tensor.name or b"")
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), identifier)
    return bytes(builder.Output())


def keep_model(content):
    if content[4:8] == b"TFL3":
        keep("tflite", with_long_names(content, b"TFL3"))
        # The two formats share nearly all of their reader, so a sample is enough.
        if hashlib.sha1(content).digest()[0] < 32:
            keep("circle", with_long_names(content, b"CIR0"))
    elif content.startswith(b"\n"):
        keep("tensorflow", content)
    else:
        keep("circle" if content[4:8] == b"CIR0" else "onnx", content)


def models_of_the_tests():
    def open_model(source, options, real=hr._engine.model.open_model):
        if isinstance(source, bytes):
            keep_model(source)
        return real(source, options)

    with mock.patch("headrace._engine.model.open_model", open_model):
        assert pytest.main(["-q", *(str(TESTS / f"test_{s}.py") for s in SUITES)]) == 0
        assert pytest.main(["-q", str(TESTS / "test_tflite_files.py"), "-k", "circles"]) == 0


def cases_of_the_standard():
    """Only the first input stays one, so that shapes, axes and indices are changed too."""
    from test_standard import cases, plain

    for case in cases():
        graph = case.model.graph
        for spec, value in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
            if isinstance(value := plain(value), np.ndarray):
                graph.initializer.append(onnx.numpy_helper.from_array(value, spec.name))
        if "_expanded" not in case.name:
            keep("onnx", case.model.SerializeToString())


def parts():
    (OUT / "parts/metadata").mkdir(parents=True)
    graph = hr.Graph()
    weights = graph.constant(np.ones((4, 3), np.float32), "w")
    graph.output(graph.input("x", np.float32, ["n", 4]) @ weights)
    graph.save(OUT / "parts/dense.onnx")
    from support import make_model, node, spec

    double = make_model([node("Add", ["x", "x"], ["y"])], [spec("x")], [spec("y")])
    onnx.save(double, OUT / "parts/any_shape.onnx")


def external_data():
    from support import dense_model

    for rows in range(20, 40):
        model, path = dense_model(np.ones((rows, 16), np.float32)), OUT / "external.onnx"
        onnx.save(model, path, save_as_external_data=True, location=f"{rows}.data")
        keep("onnx", path.read_bytes())
        (OUT / f"{rows}.data").rename(OUT / f"parts/{rows}.data")
    path.unlink()


def packages():
    from test_packages import JOINED, MODELS

    for name, content in MODELS.items():
        (OUT / "parts" / name).write_bytes(content)
    config = b"BACKENDS=cpu\r\nNUM_THREADS=2 # both\n"
    for manifest in [JOINED, {"models": ["neg.tflite"], "configs": ["config.cfg"]}]:
        keep("nnpackage", json.dumps(manifest).encode() + b"\0" + config)
        files = {"metadata/MANIFEST": json.dumps(manifest), "metadata/config.cfg": config, **MODELS}
        for method in [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]:
            with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
                for name, content in files.items():
                    archive.writestr(zipfile.ZipInfo(f"package/{name}"), content, method)
            keep("nnpackage", packed.getvalue())


def arrays():
    for dtype in ["<f4", ">f8", "<f2", "|b1", ">i2", "<u8", "<U3", ">U1", "|S2"]:
        for array in [np.ones((), dtype), np.ones((0, 2), dtype), np.ones((2, 3, 2), dtype, "F")]:
            for save in [np.save, np.savez, np.savez_compressed]:
                save(saved := io.BytesIO(), array)
                keep("npy", saved.getvalue())


def wide_archive():
    with mock.patch("zipfile.ZIP64_LIMIT", 10):
        np.savez(saved := io.BytesIO(), np.ones(2), np.ones(3))
    keep("npy", saved.getvalue())


def checkpoints():
    trainer = hr.Trainer(OUT / "parts/dense.onnx", batch_size=4)
    for _ in range(2):
        trainer.save(path := OUT / "checkpoint")
        keep("safetensors", path.read_bytes())
        trainer.fit(np.ones((6, 4)), np.arange(6) % 3, patience=2, progress=False)
    path.unlink()


def tables():
    plain = "a,b,c,d,label\n1.5,2,-3,4e2,0\n0,.5,1,2,1\n4,3,2,1,2\n"
    keep("csv", plain.encode())
    keep("csv", plain.replace(",", "\t").encode("utf-16"))
    keep("csv", ("\ufeffTitle\n\n" + plain.replace(",", ";").replace(".", ",")).encode())
    keep("csv", b'0,1,2,3,4\n"1,234.5",2,"3,000",4,0\n4,3,2,1,1\n')
    keep("csv", b',a,b,c,d,kind\r\n0,1,2,3,4,"a ""b"""\r\n1,4,3,2,1,c\r\n')


def images():
    colours = Image.fromarray(np.random.default_rng(0).integers(0, 256, (18, 20, 3), np.uint8))
    modes = {
        "PNG": "1 L LA P RGB RGBA I;16",
        "JPEG": "L RGB CMYK",
        "BMP": "1 P RGB",
        "PPM": "L RGB",
    }
    for kind, names in modes.items():
        for mode in names.split():
            for is_progressive in [False, True]:
                colours.convert(mode).save(saved := io.BytesIO(), kind, progressive=is_progressive)
                keep("image", saved.getvalue())


def pipelines():
    def file(*nodes, **more):
        chain = [{"name": f"n{i + 1}", "inputs": [f"n{i}"], **n} for i, n in enumerate(nodes)]
        return json.dumps(
            {"version": 1, "inputs": ["n0"], "nodes": chain, "outputs": [f"n{len(nodes)}"], **more}
        ).encode()

    parts, skips, passes = ({"python": name} for name in ["aaa", "a", "aa"])
    model = {"model": "dense.onnx", "threads": 1, "executor": "parallel", "precision": "f32"}
    (OUT / "parts/inner.json").write_bytes(file(passes))
    for nodes in [
        [parts, {**skips, "replicas": 2}, {**passes, "gather": True}],
        [{**model, "batch": {"max_size": 3, "timeout_ms": 1, "pad": 0}}, {"flow": "inner.json"}],
        [{**passes, "window": {"size": 2, "stride": 1, "timeout_ms": 2, "pad": True}}],
        [{**passes, "window": [{"span": 2, "axis": 0}], "overflow": "drop_oldest"}],
        [{**skips, "outputs": 2, "queue_depth": 1}, {**passes, "inputs": ["n1:1", "n0"]}],
        [{"library": "none.so", "function": "f", "parameters": {"a": [1, 2.5], "b": "c"}}],
        [{**passes, "place": "process", "retries": 1, "resources": {"CPU": 1}}],
    ]:
        keep("pipeline", file(*nodes, queue_depth=2))


def language_models():
    from language_seeds import folder_files, gguf_files

    for content in folder_files(OUT / "parts/language"):
        keep("language", content)
    for content in gguf_files(OUT):
        keep("gguf", content)


def requests():
    import request_seeds

    for head, path, data in request_seeds.http_bodies():
        keep("request", b"\0".join([head, path.encode(), data]))
    for target, contents in [
        ("http", request_seeds.http_connections()),
        ("http2", request_seeds.http2_connections()),
        ("grpc", request_seeds.grpc_messages()),
        ("pbtxt", request_seeds.triton_configs()),
    ]:
        for content in contents:
            keep(target, content)


shutil.rmtree(OUT, ignore_errors=True)
models_of_the_tests()
cases_of_the_standard()
for write in [parts, external_data, packages, arrays, wide_archive, checkpoints]:
    write()
for write in [tables, images, pipelines, language_models, requests]:
    write()
for file in range(4):
    keep("cache", bytes([file, 0, 40, 0, 1]))
