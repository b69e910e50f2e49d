"""The models and the labelled data that quantisers are compared on.

The networks have the hub's weights. Those for images get a new last layer for Fashion-MNIST (Xiao,
Rasul and Vollgraf, 2017). MiniLM's vectors tell what a definition from Princeton's WordNet is
about. SmolLM2 predicts the next token of Python's reference manual.
"""

import functools
import gzip
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import exports
import numpy as np
from exports import Inputs
from huggingface_hub import hf_hub_download
from models import MINILM, download_minilm
from numpy.typing import NDArray
from tqdm import tqdm

Array = NDArray[Any]
FASHION = Path("/usr/share/datasets/fashion-mnist")
NOUNS = Path("/usr/share/wordnet/data.noun")
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# What a quantiser is given, what a last layer is fitted to, and what the results are tested on.
GIVEN, FITTED, TESTED = 300, 2000, 2000
# WordNet's files for animals, artefacts, the body, food, places, people, plants and substances.
TOPICS = [5, 6, 8, 13, 15, 18, 20, 27]


@dataclass(frozen=True)
class Split:
    """Samples in their stored form, and their labels."""

    samples: Array
    labels: Array


@dataclass(frozen=True)
class Task:
    name: str
    make_model: Callable[[Path], Path]
    given: Callable[[], Split]
    tested: Callable[[], Split]
    to_inputs: Callable[[Array], Inputs]
    predict: Callable[[Array, Inputs], Array] = lambda scores, _: scores.argmax(axis=-1)
    is_transformer: bool = False
    bits: int = 8

    def model(self, folder: Path) -> Path:
        return self.make_model(folder / "quantising" / self.name / "model.onnx")


def fit_classes(features: Array, labels: Array) -> tuple[Array, Array]:
    """The weights and the bias of a logistic regression."""
    from sklearn.linear_model import LogisticRegression

    spread = np.linalg.norm(features - features.mean(axis=0), axis=1).mean()
    fitted = LogisticRegression(C=100, max_iter=1000).fit(features / spread, labels)
    return fitted.coef_ / spread, fitted.intercept_


def fashion(part: str, first: int, count: int) -> Split:
    images = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    chosen = slice(first, first + count)
    return Split(
        np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)[chosen],
        np.frombuffer(labels, np.uint8, offset=8)[chosen].astype(np.int64),
    )


def enlarged(side: int, images: Array) -> Inputs:
    from PIL import Image

    resized = [Image.fromarray(x).resize((side, side), Image.Resampling.BICUBIC) for x in images]
    grey = np.array(resized).astype(np.float32) / 127.5 - 1
    return {"image": np.repeat(grey[:, None], 3, axis=1)}


def timm_features(name: str) -> Any:
    import timm

    return timm.create_model(name, pretrained=True, num_classes=0)


def vit_features(side: int) -> Any:
    import timm
    import torch

    vit = exports.pretrained("ViTModel", "google/vit-base-patch16-224", add_pooling_layer=False)
    embeddings, grid = vit.embeddings, [side // 16] * 2
    positions = timm.layers.resample_abs_pos_embed(embeddings.position_embeddings.data, grid)
    embeddings.position_embeddings = torch.nn.Parameter(positions)
    embeddings.image_size = embeddings.patch_embeddings.image_size = (side, side)

    class ClassToken(torch.nn.Module):  # type: ignore[misc]
        def forward(self, outputs: Any) -> Any:
            return outputs.last_hidden_state[:, 0]

    return torch.nn.Sequential(vit, ClassToken())


def fashion_classifier(load_features: Callable[[], Any], side: int) -> Any:
    import torch

    network, split = load_features().eval(), fashion("train", GIVEN, FITTED)
    batches = tqdm(np.split(split.samples, FITTED // 8), "Fitting a last layer", leave=False)
    with torch.no_grad():
        features = [network(torch.from_numpy(enlarged(side, x)["image"])) for x in batches]
        weights, bias = fit_classes(np.concatenate(features), split.labels)
        head = torch.nn.Linear(*weights.T.shape)
        head.weight.copy_(torch.from_numpy(weights))
        head.bias.copy_(torch.from_numpy(bias))
    return torch.nn.Sequential(network, head)


def image_task(
    name: str, load_features: Callable[[], Any], side: int, is_transformer: bool = False
) -> Task:
    def make_model(path: Path) -> Path:
        load = functools.partial(fashion_classifier, load_features, side)
        example = {"image": np.zeros((2, 3, side, side), np.float32)}
        axes = {"image": {0: "batch"}}
        return exports.export(
            path, "torchscript", load, lambda network, x: (network(x["image"]),), example, axes
        )

    return Task(
        name,
        make_model,
        given=functools.partial(fashion, "train", 0, GIVEN),
        tested=functools.partial(fashion, "t10k", 0, TESTED),
        to_inputs=functools.partial(enlarged, side),
        is_transformer=is_transformer,
    )


def tokenizer_of(repository: str) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))


def definitions(first: int, count: int) -> Split:
    """As tokens, padded with zeros."""
    length = 64
    entries = [line for line in NOUNS.read_text().splitlines() if not line.startswith(" ")]
    entries = [entry for entry in entries if int(entry.split()[1]) in TOPICS]
    chosen = np.random.default_rng(0).permutation(len(entries))[first : first + count]
    tokenizer, tokens = tokenizer_of(MINILM), np.zeros((count, length), np.int64)
    for row, index in zip(tokens, chosen, strict=True):
        ids = tokenizer.encode(entries[index].partition("|")[2]).ids[:length]
        row[: len(ids)] = ids
    return Split(tokens, np.array([TOPICS.index(int(entries[i].split()[1])) for i in chosen]))


def bert_inputs(ids: Array) -> Inputs:
    mask = (ids != 0).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def pooled(hidden: Array, inputs: Inputs) -> Array:
    mask = inputs["attention_mask"][..., None]
    return np.asarray((hidden * mask).sum(axis=1) / mask.sum(axis=1))


@functools.cache
def topic_classifier() -> tuple[Array, Array]:
    from inference import onnxruntime_session

    session, split = onnxruntime_session(download_minilm(Path())), definitions(GIVEN, FITTED)
    batches = [bert_inputs(ids) for ids in np.split(split.samples, FITTED // 20)]
    vectors = [pooled(session.run(None, batch)[0], batch) for batch in batches]
    return fit_classes(np.concatenate(vectors), split.labels)


def predict_topic(hidden: Array, inputs: Inputs) -> Array:
    weights, bias = topic_classifier()
    return np.asarray((pooled(hidden, inputs) @ weights.T + bias).argmax(axis=-1))


def passages(first: int, count: int) -> Split:
    length = 128
    paragraphs = (part for text in topics.values() for part in text.split("\n\n"))
    # The topics overlap, and a paragraph must not be both given and tested.
    text = "\n".join(dict.fromkeys(" ".join(part.split()) for part in paragraphs))
    ids = np.array(tokenizer_of(SMOLLM).encode(text).ids)
    rows = ids[: len(ids) // (length + 1) * (length + 1)].reshape(-1, length + 1)
    chosen = np.random.default_rng(0).permutation(rows)[first : first + count]
    return Split(np.ascontiguousarray(chosen[:, :-1]), chosen[:, 1:])


def export_smollm(path: Path) -> Path:
    def forward(network: Any, inputs: dict[str, Any]) -> tuple[Any, ...]:
        ids = inputs["input_ids"]
        return (network(ids, attention_mask=ids >= 0, use_cache=False).logits,)

    load = functools.partial(exports.pretrained, "AutoModelForCausalLM", SMOLLM, dtype="float32")
    example = {"input_ids": np.ones((2, 8), np.int64)}
    axes = {"input_ids": {0: "batch", 1: "length"}}
    return exports.export(path, "torchscript", load, forward, example, axes)


TASKS = [
    image_task("ResNet-50", functools.partial(timm_features, "resnet50.a1_in1k"), 224),
    image_task("MobileNetV2", functools.partial(timm_features, "mobilenetv2_100.ra_in1k"), 224),
    image_task("ViT-B", functools.partial(vit_features, 128), 128, is_transformer=True),
    Task(
        "MiniLM-L6",
        download_minilm,
        given=functools.partial(definitions, 0, GIVEN),
        tested=functools.partial(definitions, GIVEN + FITTED, TESTED),
        to_inputs=bert_inputs,
        predict=predict_topic,
        is_transformer=True,
    ),
    Task(
        "SmolLM2-135M",
        export_smollm,
        given=functools.partial(passages, 0, 128),
        tested=functools.partial(passages, 128, 128),
        to_inputs=lambda ids: {"input_ids": ids},
        is_transformer=True,
        bits=4,
    ),
]
