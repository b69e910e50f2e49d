"""Embedding texts of mixed length end to end, beside two ONNX Runtime scripts."""

import functools
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from inference import THREADS, TOLERANCE, onnxruntime_session
from models import MINILM
from numpy.typing import NDArray
from report import interleaved, print_table, seconds_of
from tokenizers import Tokenizer, Truncation

import headrace as hr

COUNT = 2000
BATCH = 32
Array = NDArray[Any]


def make_texts(tokenizer: Any) -> list[str]:
    """Random words. Lengths are log-normal: mostly a sentence, now and then a paragraph."""
    random = np.random.default_rng(0)
    words = np.array(sorted(word for word in tokenizer.get_vocab() if word.isalpha()))
    lengths = np.clip(random.lognormal(3, 0.7, COUNT), 3, 200).astype(int)
    return [" ".join(random.choice(words, length)) for length in lengths]


def mean_pool(hidden: Array, mask: Array) -> Array:
    weights = (mask / mask.sum(axis=1, keepdims=True)).astype(np.float32)
    return np.asarray((weights[:, None] @ hidden)[:, 0])


def with_script(session: Any, tokenizer: Any, texts: list[str], by_length: bool) -> Array:
    tokens = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    order = np.argsort([len(ids) for ids in tokens]) if by_length else np.arange(len(tokens))
    vectors = np.empty((len(texts), 384), np.float32)
    for first in range(0, len(texts), BATCH):
        members = order[first : first + BATCH]
        ids = np.zeros((len(members), max(len(tokens[i]) for i in members)), np.int64)
        for row, member in enumerate(members):
            ids[row, : len(tokens[member])] = tokens[member]
        mask = (ids > 0).astype(np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        vectors[members] = mean_pool(session.run(None, inputs)[0], mask)
    return vectors


def with_flow(model: hr.Model, tokenizer: Any, texts: list[str], **options: Any) -> Array:
    def tokenize(text: str) -> tuple[Array, ...]:
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        return ids, np.ones_like(ids), np.zeros_like(ids)

    ids, mask, types = hr.FlowNode(tokenize, outputs=3)(hr.FlowData("texts"))
    hidden = hr.FlowNode(model, batch=hr.Batch(BATCH, timeout_ms=2, pad=0))(ids, mask, types)
    with hr.FlowGraph([hr.FlowNode(mean_pool)(hidden, mask)], **options) as flow:
        return np.concatenate([result.values[0] for result in flow.map(texts)])


def measure() -> bool:
    """Whether the vectors matched."""
    path = hf_hub_download(MINILM, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, Truncation(256)
    compiled = tokenizer.compile()
    texts, session = make_texts(compiled), onnxruntime_session(path)
    ways = {
        "Headrace": lambda: with_flow(hr.Model(path, threads=THREADS), compiled, texts),
        # Like the sorted script, this one has all the texts to choose from.
        "Headrace, with queues that hold all texts": lambda: with_flow(
            hr.Model(path, threads=THREADS), compiled, texts, queue_depth=COUNT
        ),
        "ONNX Runtime, batches in arrival order": lambda: with_script(
            session, compiled, texts, False
        ),
        "ONNX Runtime, batches sorted by length": lambda: with_script(
            session, compiled, texts, True
        ),
    }
    vectors: dict[str, Array] = {}

    def timed(name: str) -> float:
        return seconds_of(lambda: vectors.update({name: ways[name]()}))

    seconds = interleaved("texts", {name: functools.partial(timed, name) for name in ways}, 3)
    expected = vectors["ONNX Runtime, batches in arrival order"]
    own = [name for name in ways if name.startswith("Headrace")]
    error = max(np.abs(vectors[name] - expected).max() for name in own) / np.abs(expected).max()
    peer = seconds["ONNX Runtime, batches sorted by length"]
    rows = [[name, f"{took:.2f}", f"{peer / took:.2f}"] for name, took in seconds.items()]
    title = f"Embedding {COUNT} texts with MiniLM-L6. Largest relative error: {error:.0e}."
    print_table(title, [["Way", "Seconds", "Speed beside the sorted script"], *rows])
    return bool(error <= TOLERANCE)
