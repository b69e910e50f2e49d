"""SmolLM2 beside llama.cpp and onnxruntime-genai: speed, accuracy, memory and starting."""

import functools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import llama_cpp_peer
import numpy as np
import onnx
from language_worker import ANSWER_TOKENS, PROMPT_TOKENS, THREADS
from numpy.typing import NDArray
from report import interleaved, keep_ratios, print_table, seconds_of
from smollm import GENAI_SIZE, SIZES, TIMED_TYPES, genai_path, gguf_path, types_of

import headrace as hr

DEPTH = 4096
CALLERS = 8
ROUNDS = 3
# Every Debian has it, and it never changes.
TEXT = Path("/usr/share/common-licenses/Apache-2.0")


def work(job: str, path: Path, **arguments: Any) -> Any:
    worker = Path(__file__).with_name("language_worker.py")
    command = [sys.executable, str(worker), job, json.dumps({"path": str(path), **arguments})]
    return json.loads(subprocess.check_output(command, env=llama_cpp_peer.python_environment()))


def memory_bytes_a_second() -> float:
    """The fastest that the threads read arrays which are far larger than the caches."""
    arrays = [np.ones(1 << 27, np.int32) for _ in range(THREADS)]
    with ThreadPoolExecutor(THREADS) as threads:
        seconds = min(seconds_of(lambda: list(threads.map(np.max, arrays))) for _ in range(20))
    return sum(array.nbytes for array in arrays) / seconds


def speeds(path: Path, rounds: int = ROUNDS, **job: int) -> tuple[float, float]:
    """Headrace's, and the better of llama.cpp's with and without flash attention."""
    peer_job = job or {"prompt": PROMPT_TOKENS}

    def peer(flash: bool) -> float:
        return llama_cpp_peer.tokens_a_second(path, THREADS, flash=flash, **peer_job)

    contenders: dict[str, Callable[[], float]] = {
        "Headrace": lambda: work("headrace_speed", path, **job),
        "flash": lambda: peer(flash=True),
        "plain": lambda: peer(flash=False),
    }
    own, *others = interleaved(path.stem, contenders, rounds, pause=0).values()
    return own, max(others)


def beside(own: float, other: float) -> list[str]:
    return [f"{own:.4g} / {other:.4g}", f"{own / other:.2f}"]


def mean_row(ratios: list[float]) -> list[str]:
    return ["", f"{statistics.geometric_mean(ratios):.2f}"]


def measure_speed(paths: list[Path], memory_speed: float) -> None:
    table = [
        [
            "File",
            "Prompt",
            "Ratio",
            "Decoding",
            "Ratio",
            "Of memory",
            f"{CALLERS} callers",
            "Factor",
        ]
    ]
    prompts, answers = [], []
    for path in paths:
        prompt, answer = speeds(path), speeds(path, answer=ANSWER_TOKENS)
        together = work("headrace_speed", path, answer=ANSWER_TOKENS // 2, callers=CALLERS)
        share = answer[0] * path.stat().st_size / memory_speed
        batch = [f"{together:.4g}", f"{together / answer[0]:.1f}"]
        table.append([path.stem, *beside(*prompt), *beside(*answer), f"{share:.0%}", *batch])
        prompts.append(prompt[0] / prompt[1])
        answers.append(answer[0] / answer[1])
    keep_ratios("prompts", prompts)
    keep_ratios("decoding", answers)
    table.append(["Geometric mean", *mean_row(prompts), *mean_row(answers), "", "", ""])
    title = f"Tokens a second, Headrace / llama.cpp. Memory reads at {memory_speed / 1e9:.0f} GB/s."
    print_table(title, table)


def measure_depth(paths: list[Path]) -> None:
    table = [["File", "Decoding", "Ratio"]]
    for path in paths:
        table.append([path.stem, *beside(*speeds(path, rounds=1, answer=16, depth=DEPTH))])
    print_table(f"Tokens a second after {DEPTH} others.", table)


def measure_genai(folder: Path, memory_speed: float) -> None:
    figures = []
    for answer in [0, ANSWER_TOKENS]:
        jobs = ["headrace_speed", "genai_speed"]
        contenders = {job: functools.partial(work, job, folder, answer=answer) for job in jobs}
        own, other = interleaved(folder.name, contenders, ROUNDS, pause=0).values()
        figures += beside(own, other)
    # A token reads only one row of the embedding.
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    multiplied = {
        name for node in graph.node if node.op_type == "MatMulNBits" for name in node.input
    }
    entries = [
        entry for x in graph.initializer if x.name in multiplied for entry in x.external_data
    ]
    size = sum(int(entry.value) for entry in entries if entry.key == "length")
    table = [["Folder", "Prompt", "Ratio", "Decoding", "Ratio", "Of memory"]]
    table.append([folder.name, *figures, f"{own * size / memory_speed:.0%}"])
    print_table("Tokens a second, Headrace / onnxruntime-genai.", table)


def start_of(job: str, path: Path, options: dict[str, Any]) -> str:
    """The first of the rounds may have caches to fill, which the median ignores."""
    seconds = [work(job, path, reads_long_prompt=False, **options)[0] for _ in range(ROUNDS + 1)]
    _, mib = work(job, path, reads_long_prompt=True, **options)
    return f"{1e3 * statistics.median(seconds):.0f} / {mib:.0f}"


def measure_starts(paths: list[Path]) -> None:
    table = [["File", "Headrace", "Headrace, warm cache", "llama.cpp", "llama.cpp, no mmap"]]
    for path in paths:
        with tempfile.TemporaryDirectory() as cache:
            starts: list[tuple[str, dict[str, Any]]] = [
                ("headrace_start", {"cache_dir": folder}) for folder in [None, cache]
            ]
            starts += [("llama_start", {"maps_file": maps}) for maps in [True, False]]
            table.append([path.stem, *(start_of(job, path, options) for job, options in starts)])
    print_table(
        "Milliseconds from opening a model to its first token / the process's peak MiB.", table
    )


def log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def llama_logits(path: Path, ids: list[int]) -> NDArray[np.float32]:
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        work("save_llama_logits", path, ids=ids, out=file.name)
        return np.asarray(np.load(file.name))


def measure_accuracy(models: Path, sizes: list[str]) -> bool:
    """Whether each file is at most a tenth further from float than it is in llama.cpp."""
    table, is_close = [["File", "KL divergence", "Ratio"]], True
    for size in sizes:
        floats = gguf_path(models, size, "BF16")
        ids = hr.LanguageModel(floats).encode(" ".join(TEXT.read_text().split()))[:PROMPT_TOKENS]
        expected = log_softmax(llama_logits(floats, ids))
        for path in (gguf_path(models, size, kind) for kind in types_of(size)):
            own, other = (
                float((np.exp(expected) * (expected - log_softmax(logits))).sum(axis=1).mean())
                for logits in [hr.LanguageModel(path).logits(ids), llama_logits(path, ids)]
            )
            table.append([path.stem, *beside(own, other)])
            is_close &= own <= 1.1 * other
    print_table("The mean divergence from llama.cpp's float model, Headrace / llama.cpp.", table)
    return is_close


def measure(models: Path) -> bool:
    sizes = [size for size in SIZES if gguf_path(models, size, TIMED_TYPES[-1]).exists()]
    paths = [gguf_path(models, size, kind) for size in sizes for kind in TIMED_TYPES]
    memory_speed = memory_bytes_a_second()
    measure_speed(paths, memory_speed)
    if GENAI_SIZE in sizes:
        measure_genai(genai_path(models), memory_speed)
    smallest_types = paths[:: len(TIMED_TYPES)]
    measure_depth(smallest_types)
    measure_starts(paths)
    return measure_accuracy(models, sizes)
