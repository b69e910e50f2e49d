"""Runs packages that are written for ONNX Runtime on it, and on Headrace, and compares them."""

import functools
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from report import interleaved, print_table

# Silero VAD listens to what Piper has said.
TASKS = {
    "rapidocr": "RapidOCR reads a page of six lines",
    "magika": "Magika identifies 100 files",
    "piper": "Piper speaks six sentences",
    "silero-vad": "Silero VAD goes through them twice",
    "fastembed": "fastembed embeds 36 texts",
}
LAUNCHERS = {"onnxruntime": [], "headrace": ["-m", "headrace.onnxruntime"]}
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
MINILM_FILES = ["onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json"]
TOLERANCE = 2e-3


def download(folder: Path) -> None:
    for name in (VOICE, f"{VOICE}.json"):
        hf_hub_download("rhasspy/piper-voices", name, local_dir=folder)
    (folder / "minilm").mkdir(exist_ok=True)
    for name in [*MINILM_FILES, "special_tokens_map.json"]:
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder / "minilm")


def run_once(process: subprocess.Popen[str]) -> float:
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline() or sys.exit("a package has failed"))


def difference(task: str, folder: Path) -> float:
    """The greatest, relative to the greatest value. Texts and integers must be equal."""
    expected, actual = (np.load(folder / f"{task}-{engine}.npz") for engine in LAUNCHERS)
    worst = 0.0
    for name, wanted in expected.items():
        if wanted.size == 0 or actual[name].shape != wanted.shape:
            return np.inf
        if wanted.dtype.kind == "f":
            worst = np.maximum(worst, np.abs(actual[name] - wanted).max() / np.abs(wanted).max())
        elif not np.array_equal(actual[name], wanted):
            return np.inf
    return worst


def measure(task: str, folder: Path) -> tuple[dict[str, float], dict[str, float]]:
    """For each engine, the seconds from the start to the first answer, and those of later runs."""
    program = [str(Path(__file__).with_name("package_tasks.py")), task, str(folder)]
    with ExitStack() as processes:
        runs, first = {}, {}
        for engine, launcher in LAUNCHERS.items():
            (folder / f"{task}-{engine}.npz").unlink(missing_ok=True)
            command = [sys.executable, *launcher, *program]
            started = time.perf_counter()
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            runs[engine] = functools.partial(run_once, processes.enter_context(process))
            runs[engine]()
            first[engine] = time.perf_counter() - started
        return first, interleaved(task, runs, rounds=5)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    download(folder)
    rows = [["Task", "ONNX Runtime", "Headrace", "Speed-up", "To the first answer", "Difference"]]
    differences = []
    for task, title in TASKS.items():
        first, later = measure(task, folder)
        differences.append(difference(task, folder))
        times = [f"{later[engine] * 1e3:.0f}" for engine in LAUNCHERS]
        ratios = [f"{each['onnxruntime'] / each['headrace']:.2f}" for each in (later, first)]
        rows.append([title, *times, *ratios, f"{differences[-1]:.0e}"])
    print_table("Milliseconds for unchanged packages", rows)
    if not all(each <= TOLERANCE for each in differences):
        sys.exit("Headrace's answers differ from ONNX Runtime's")


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "packages")
