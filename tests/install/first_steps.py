"""What the README has a new user do, in an empty folder, with whatever Headrace this Python has."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np

HEADRACE = Path(sys.executable).with_name("headrace")
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"
FOLDER = Path(tempfile.mkdtemp())


def run(*command, stdin=None):
    print("$", *command, flush=True)
    return subprocess.check_output(command, cwd=FOLDER, input=stdin, text=True, timeout=600)


def write_patterns():
    random = np.random.default_rng(0)
    rows, columns = np.mgrid[:96, :96]
    for name, across in {"rows": rows, "columns": columns, "slants": rows + columns}.items():
        (folder := FOLDER / "photos" / name).mkdir(parents=True)
        for number in range(16):
            stripes = across // random.integers(4, 12) % 2
            pixels = (stripes[..., None] * random.integers(100, 256, 3)).astype(np.uint8)
            (folder / f"{number}.ppm").write_bytes(b"P6 96 96 255 " + pixels.tobytes())


def accuracy_of(model):
    lines = map(json.loads, run(HEADRACE, "run", model, "photos", "--json").splitlines())
    return np.mean([line["classes"][0]["name"] == Path(line["file"]).parent.name for line in lines])


def check_images():
    write_patterns()
    run(sys.executable, EXAMPLES / "resnet.py")
    print(run(HEADRACE, "run", "resnet18.onnx", "photos/rows/0.ppm"))
    run(
        HEADRACE,
        "train",
        "resnet18.onnx",
        "photos",
        "-o",
        "tuned.onnx",
        "--epochs=5",
        "--batch-size=8",
        "--trainable=1",
        "--lr=0.01",
    )
    assert accuracy_of("tuned.onnx") > 0.9
    run(HEADRACE, "quantize", "tuned.onnx", "photos", "-o", "small.onnx")
    assert accuracy_of("small.onnx") > 0.9


def check_chat_and_server():
    options = [LANGUAGE_MODEL, "--weights", "int8"]
    assert "Paris" in run(HEADRACE, "chat", *options, "-n", "30", stdin=QUESTION)
    serve = [HEADRACE, "serve", "small.onnx", *options, "--port", "0"]
    with subprocess.Popen(serve, cwd=FOLDER, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            messages = [{"role": "user", "content": QUESTION}]
            chat = {"model": LANGUAGE_MODEL.split("/")[1], "messages": messages, "max_tokens": 30}
            assert (
                "Paris"
                in post(f"{url}/v1/chat/completions", chat)["choices"][0]["message"]["content"]
            )
            image = {
                "name": "image",
                "datatype": "FP32",
                "shape": [1, 3, 224, 224],
                "data": [0] * 150528,
            }
            assert post(f"{url}/v2/models/small/infer", {"inputs": [image]})["outputs"][0][
                "shape"
            ] == [1, 3]
        finally:
            server.terminate()
    assert server.returncode == 0


def post(url, body):
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urlopen(request, timeout=120) as answer:
        return json.load(answer)


def check_pipelines():
    assert "yellow" in run(sys.executable, EXAMPLES / "pipeline.py")
    assert run(HEADRACE, "run", EXAMPLES / "files/lengths.json", stdin="to be or not to be")
    run(sys.executable, "-c", "import headrace.dataflow")


check_images()
check_chat_and_server()
check_pipelines()
shutil.rmtree(FOLDER)
print("All first steps work")
