"""The real models that `make check-models` runs, and their inputs."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import exports
import numpy as np
from exports import EXPORTERS, Inputs
from huggingface_hub import hf_hub_download
from models import download_minilm
from numpy.typing import NDArray
from quantiser import quantise

Arrays = list[NDArray[Any]]
Run = Callable[[Inputs], Arrays]
RANDOM = np.random.default_rng(0)


def run_once(run: Run, inputs: Inputs) -> Arrays:
    return run(inputs)


@dataclass(frozen=True)
class Entry:
    name: str
    model: Callable[[Path], Path]
    """Makes or finds the file, given a folder of its own."""
    inputs: list[Inputs]
    task: Callable[[Run, Inputs], Arrays] = run_once
    is_quantised: bool = False
    cuts: tuple[str, ...] = ()
    """Values whose rounding errors the model turns into large ones. It is checked between them."""


def normal(*shape: int) -> NDArray[np.float32]:
    return RANDOM.standard_normal(shape, dtype=np.float32)


def ids(*shape: int, below: int = 20000) -> NDArray[np.int64]:
    return RANDOM.integers(1, below, shape)


def exported(
    name: str,
    load: Callable[[], Any],
    forward: exports.Forward,
    inputs: list[Inputs],
    axes: Mapping[str, Mapping[int, str]],
    task: Callable[[Run, Inputs], Arrays] = run_once,
) -> Iterator[Entry]:
    """The last inputs are the exporter's example, so their open sizes must exceed 1."""

    def make(exporter: str, folder: Path) -> Path:
        return exports.export(folder / "model.onnx", exporter, load, forward, inputs[-1], axes)

    for exporter in EXPORTERS:
        yield Entry(f"{name}, {exporter}", functools.partial(make, exporter), inputs, task)


def hub(kind: str, repository: str, **options: Any) -> Callable[[], Any]:
    return functools.partial(exports.pretrained, kind, repository, **options)


def vision() -> Iterator[Entry]:
    vit = hub("AutoModelForImageClassification", "google/vit-base-patch16-224")
    images = [{"pixel_values": normal(batch, 3, 224, 224)} for batch in (1, 2)]
    yield from exported("ViT", vit, exports.classify, images, {"pixel_values": {0: "batch"}})
    detr = hub("AutoModelForObjectDetection", "facebook/detr-resnet-50")
    images = [{"pixel_values": normal(1, 3, *size)} for size in [(333, 500), (480, 416)]]
    yield from exported("DETR", detr, exports.detect, images, {"pixel_values": {2: "h", 3: "w"}})


def speech() -> Iterator[Entry]:
    whisper = hub("AutoModelForSpeechSeq2Seq", "openai/whisper-tiny")
    features = [{"input_features": normal(batch, 80, 3000)} for batch in (1, 2)]
    axes = {"input_features": {0: "batch"}}
    yield from exported("Whisper-tiny encoder", whisper, exports.encode, features, axes)
    tokens: list[Inputs] = [
        {"ids": ids(b, n), "encoded": normal(b, 1500, 384)} for b, n in [(1, 4), (2, 21)]
    ]
    axes = {"ids": {0: "batch", 1: "length"}, "encoded": {0: "batch"}}
    yield from exported("Whisper-tiny decoder", whisper, exports.decode, tokens, axes)
    wav2vec2 = hub("AutoModelForCTC", "facebook/wav2vec2-base-960h")
    sounds = [{"input_values": normal(1, samples)} for samples in (16000, 41234)]
    axes = {"input_values": {1: "samples"}}
    yield from exported("wav2vec2", wav2vec2, exports.classify, sounds, axes)


def prompt(batch: int, length: int, past: int) -> Inputs:
    cache = {f"past_{i}": normal(batch, 12, past, 64) for i in range(12)}
    positions = np.tile(np.arange(past, past + length), (batch, 1))
    mask = np.ones((batch, past + length), np.int64)
    return {"ids": ids(batch, length), "mask": mask, "positions": positions, **cache}


def generate(run: Run, inputs: Inputs) -> Arrays:
    """The logits of 64 greedy tokens, from an empty cache."""
    tokens, _, _, *cache = inputs.values()
    cache, steps = [layer[:, :, :0] for layer in cache], []
    for _ in range(64):
        (batch, length), past = tokens.shape, cache[0].shape[2]
        mask = np.ones((batch, past + length), np.int64)
        positions = np.tile(np.arange(past, past + length), (batch, 1))
        logits, *cache = run(dict(zip(inputs, [tokens, mask, positions, *cache], strict=True)))
        steps.append(logits[:, -1])
        tokens = logits[:, -1:].argmax(axis=-1)
    return [np.stack(steps)]


def text() -> Iterator[Entry]:
    gpt2 = hub("AutoModelForCausalLM", "distilbert/distilgpt2")
    prompts = [prompt(1, 9, 3), prompt(2, 5, 3)]
    axes = {name: {0: "batch", 2: "past"} for name in prompts[0]}
    axes |= {name: {0: "batch", 1: f"{name}_length"} for name in ["ids", "mask", "positions"]}
    yield from exported(
        "DistilGPT-2, 64 tokens", gpt2, exports.continue_text, prompts, axes, generate
    )
    t5 = hub("AutoModelForSeq2SeqLM", "google-t5/t5-small")
    pairs = [
        {"input_ids": ids(b, n), "decoder_input_ids": ids(b, m)}
        for b, n, m in [(1, 150, 1), (2, 24, 17)]
    ]
    axes = {name: {0: "batch", 1: f"{name}_length"} for name in pairs[0]}
    yield from exported("T5-small", t5, exports.transduce, pairs, axes)


def download(repository: str, name: str, _: Path) -> Path:
    return Path(hf_hub_download(repository, name))


def voices() -> Iterator[Entry]:
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    scales = np.array([0, 1, 0], np.float32)  # noise, length, and noise of the durations
    phonemes: list[Inputs] = [
        {"input": ids(1, n, below=150), "input_lengths": np.array([n]), "scales": scales}
        for n in (31, 90)
    ]
    yield Entry("Piper", functools.partial(download, "rhasspy/piper-voices", file), phonemes)
    style, speed = 0.1 * normal(1, 256), np.ones(1, np.float32)
    phonemes = [
        {"input_ids": ids(1, n, below=150), "style": style, "speed": speed} for n in (12, 29)
    ]
    kokoro = functools.partial(download, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    # It takes sines of angles in the thousands, and phases of bins that hold only rounding errors.
    # ONNX Runtime's own waveform changes by a sixth or more with its optimisation level.
    cuts = ["m_source/l_sin_gen/Resize_1", "STFT"]
    names = tuple(f"/decoder/decoder/generator/{node}_output_0" for node in cuts)
    yield Entry("Kokoro", kokoro, phonemes, cuts=names)


def quantised() -> Iterator[Entry]:
    tokens = [ids(1, 128), ids(8, 20)]
    texts: list[Inputs] = [
        {"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)}
        for x in tokens
    ]

    def dynamic(folder: Path) -> Path:
        return quantise(download_minilm(folder), folder / "model.onnx", None)

    yield Entry("MiniLM-L6, dynamic int8", dynamic, texts, is_quantised=True)

    images = [{"pixel_values": normal(*shape)} for shape in [(1, 3, 224, 224), (2, 3, 161, 190)]]
    resnet = hub("AutoModelForImageClassification", "microsoft/resnet-50")
    axes = {"pixel_values": {0: "batch", 2: "h", 3: "w"}}

    def static(form: str, folder: Path) -> Path:
        source = folder.parent / "resnet-50" / "model.onnx"
        exports.export(source, "torchscript", resnet, exports.classify, images[-1], axes)
        return quantise(source, folder / "model.onnx", images[:1], form)

    for form in ["QOperator", "QDQ"]:
        make = functools.partial(static, form)
        yield Entry(f"ResNet-50, {form} int8", make, images, is_quantised=True)


def entries() -> list[Entry]:
    return [*vision(), *speech(), *text(), *voices(), *quantised()]
