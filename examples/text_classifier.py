"""Fine-tunes MiniLM to tell which file of a folder a passage is from.

Tokenizing is a stage of a pipeline, so it overlaps with training.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from semantic_search import REPOSITORY, Tokenize, passages_in
from tqdm import tqdm

import headrace as hr

TOKENS, BATCH = 48, 16


def main() -> None:
    from huggingface_hub import hf_hub_download

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "docs")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--output", type=Path, default=Path("classifier.onnx"))
    arguments = parser.parse_args()
    passages = list(passages_in(arguments.folder))
    if len(passages) < 5:
        parser.error(f"{arguments.folder} needs a text file for each class, with some paragraphs")
    files, labels = np.unique([p.place.rpartition(":")[0] for p in passages], return_inverse=True)
    tokenize = Tokenize(hf_hub_download(REPOSITORY, "tokenizer.json"))

    def batch_of(rows: NDArray[Any]) -> tuple[NDArray[Any], ...]:
        ids = np.zeros((len(rows), TOKENS), np.int64)
        for line, row in zip(ids, rows, strict=True):
            tokens = tokenize(passages[row].text)[0][0, :TOKENS]
            line[: len(tokens)] = tokens
        return ids, (ids > 0).astype(np.int64), np.zeros_like(ids), labels[rows]

    random = np.random.default_rng(0)
    unseen, seen = np.split(random.permutation(len(labels)), [len(labels) // 5])
    orders = [random.permutation(seen) for _ in range(arguments.epochs)]
    batches = [order[at : at + BATCH] for order in orders for at in range(0, len(seen), BATCH)]
    trainer = hr.Trainer(
        hf_hub_download(REPOSITORY, "onnx/model.onnx"),
        classes=len(files),
        optimizer=hr.AdamW(lr=2e-4),
        schedule=hr.Schedule("linear", len(batches), warmup=len(batches) // 10),
        clip_norm=1,
    )
    *x, y = batch_of(unseen)
    before = trainer.evaluate(x, y)["accuracy"]

    losses = hr.FlowNode(trainer)(hr.FlowNode(batch_of, outputs=4)(hr.FlowData("rows")))
    with hr.FlowGraph([losses]) as flow:
        for result in (bar := tqdm(flow.map(batches), "Training", len(batches), unit=" batches")):
            bar.set_postfix(loss=float(result.values[0]))
    trainer.export(arguments.output)
    after = np.mean(hr.Model(arguments.output).run(x)[0].argmax(axis=1) == y)
    print(f"Of {len(unseen)} other passages from {len(files)} files, it placed {before:.0%} before")
    print(f"and {after:.0%} after. The model is {arguments.output}")


if __name__ == "__main__":
    main()
