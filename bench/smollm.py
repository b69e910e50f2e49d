"""smollm.py FOLDER [SIZE ...]: writes SmolLM2 there as GGUF, and as onnxruntime-genai's int4."""

import subprocess
import sys
from pathlib import Path

import llama_cpp_peer

from headrace._language import hub

SIZES = ["135M", "360M", "1.7B"]
TIMED_TYPES = ["Q4_0", "Q4_K_M", "Q8_0"]
# For their accuracy, at the smallest size.
OTHER_TYPES = ["Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "Q5_K_M", "Q6_K"]
GENAI_SIZE = "360M"


def types_of(size: str) -> list[str]:
    return TIMED_TYPES + (OTHER_TYPES if size == SIZES[0] else [])


def gguf_path(models: Path, size: str, kind: str) -> Path:
    return models / f"SmolLM2-{size}-{kind}.gguf"


def genai_path(models: Path) -> Path:
    return models / f"SmolLM2-{GENAI_SIZE}-genai"


def make(path: Path, *command: str | Path) -> None:
    """The command writes `path`, which it gets in the place of "{}"."""
    if path.exists():
        return
    print(f"Making {path.name}", file=sys.stderr, flush=True)
    partial = path.with_name(f"partial-{path.name}")
    arguments = [partial if part == "{}" else part for part in command]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    partial.rename(path)


def write_files(models: Path, size: str) -> None:
    name = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    folder = str(hub.download(name, [*hub.FOLDER_FILES, "merges.txt", "vocab.json"]))
    floats = gguf_path(models, size, "BF16")
    convert = [sys.executable, str(llama_cpp_peer.SOURCE / "convert_hf_to_gguf.py")]
    make(floats, *convert, folder, "--outtype", "bf16", "--outfile", "{}")
    quantise = llama_cpp_peer.PROGRAMS / "llama-quantize"
    for kind in types_of(size):
        make(gguf_path(models, size, kind), quantise, floats, "{}", kind)
    if size == GENAI_SIZE:
        builder = [
            sys.executable,
            "-m",
            "onnxruntime_genai.models.builder",
            "-p",
            "int4",
            "-e",
            "cpu",
        ]
        make(
            genai_path(models),
            *builder,
            "-i",
            folder,
            "-o",
            "{}",
            "-c",
            llama_cpp_peer.CACHE / "genai",
        )


if __name__ == "__main__":
    llama_cpp_peer.build()
    for chosen in sys.argv[2:] or SIZES:
        write_files(Path(sys.argv[1]), chosen)
