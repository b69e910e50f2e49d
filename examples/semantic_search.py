"""Semantic search over a folder of text files: tokenizer, MiniLM and pooling as one pipeline."""

import argparse
import contextlib
import os
import re
import sys
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import digits
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import headrace as hr

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256
MOST_WORDS = 150


class Passage(NamedTuple):
    place: str
    text: str


def read_text(path: Path) -> str:
    data = path.read_bytes()
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def passages_in(folder: Path) -> Iterator[Passage]:
    """Paragraphs, list items and table rows, cut to a length that the model reads whole."""
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() not in (".md", ".txt", ".rst") or not path.is_file():
            continue
        text = "\n".join(read_text(path).splitlines())
        for match in re.finditer(r"\S.*(?:\n(?!\s*$|\s*[-*|] ).+)*", text, re.MULTILINE):
            place = f"{path.relative_to(folder)}:{text.count(chr(10), 0, match.start()) + 1}"
            words = match.group().split()
            for first in range(0, len(words) if len(words) > 3 else 0, MOST_WORDS):
                yield Passage(place, " ".join(words[first : first + MOST_WORDS]))


class Tokenize:
    def __init__(self, path: str) -> None:
        import tokenizers

        tokenizer = tokenizers.Tokenizer.from_file(path)
        if tokenizers.__version__.startswith("0."):  # Transformers still installs this.
            tokenizer.no_padding()
            tokenizer.enable_truncation(MOST_TOKENS)
        else:
            tokenizer.padding = None
            tokenizer.truncation = tokenizers.Truncation(MOST_TOKENS)
            tokenizer = tokenizer.compile()
        self.tokenizer = tokenizer

    def __call__(self, text: str) -> tuple[NDArray[np.int64], ...]:
        ids = np.array([self.tokenizer.encode(text).ids], np.int64)
        return ids, np.ones_like(ids), np.zeros_like(ids)


def mean_pool(hidden: NDArray[np.float32]) -> NDArray[Any]:
    vector = hidden[0].mean(axis=0)
    return np.asarray(vector / max(np.linalg.norm(vector), 1e-12))


def minilm_flow() -> hr.FlowGraph:
    from huggingface_hub import hf_hub_download

    tokenizer = hf_hub_download(REPOSITORY, "tokenizer.json")
    encoder = hr.GraphPp(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    ids, mask, types = hr.FlowNode(hr.FunctionPp(Tokenize, tokenizer), outputs=3)(
        hr.FlowData("texts")
    )
    batch = hr.Batch(32, timeout_ms=2, pad=0)
    hidden = hr.FlowNode(encoder, name="encoder", batch=batch)(ids, mask, types)
    return hr.FlowGraph([hr.FlowNode(mean_pool)(hidden)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="What happens if one message is bad?")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "docs")
    parser.add_argument("--profile", type=Path, help="a folder to leave a profile in")
    arguments = parser.parse_args()
    passages = list(passages_in(arguments.folder))
    if not passages:
        sys.exit(
            f"There is no text in {arguments.folder}; give a folder with .md, .txt or .rst files"
        )
    texts = [passage.text for passage in passages]

    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        print(f"Fetching {REPOSITORY} (90 MB, once)", file=sys.stderr)
        flow = minilm_flow()
    except hr.Error:
        raise
    except Exception as error:  # The hub's client has no one type for "cannot be reached".
        reason = type(error).__name__
        print(f"The hub cannot be reached ({reason}), so this learns to read digits instead.")
        digits.main(arguments.profile)
        return

    started = time.perf_counter()
    recording = hr.profile(arguments.profile) if arguments.profile else None
    with flow, recording or contextlib.nullcontext():
        results = tqdm(flow.map(texts), "Embedding", len(texts), unit=" passages")
        vectors = np.stack([result.values[0] for result in results])
        (query,) = flow.map([arguments.query])
        print(f"Embedded {len(texts)} passages in {time.perf_counter() - started:.1f} s\n")

    print(f"Best passages for: {arguments.query}")
    scores = vectors @ query.values[0]
    for index in np.argsort(-scores)[:3]:
        place, text = passages[index]
        shown = "".join(letter for letter in text if letter.isprintable())
        print(
            f"\n{scores[index]:.2f}  {place}\n{textwrap.indent(textwrap.fill(shown, 90), ' ' * 6)}"
        )
    if recording:
        print(f"\n{recording.findings[0]}\nThe profile's report is {recording.report}")


if __name__ == "__main__":
    main()
