"""Answers questions from a folder of text files: a search and a language model as one pipeline."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from semantic_search import Passage, minilm_flow, passages_in
from tqdm import tqdm

import headrace as hr

Chat = list[dict[str, str]]


def chat_about(question: str, passages: list[Passage]) -> Chat:
    notes = "\n\n".join(passage.text for passage in passages)
    return [{"role": "user", "content": f"{notes}\n\nAnswer briefly from these notes. {question}"}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="+")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "docs")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    arguments = parser.parse_args()
    passages = list(passages_in(arguments.folder))
    if not passages:
        sys.exit(f"There are no .md, .txt or .rst files with text in {arguments.folder}")

    with minilm_flow() as embedding:
        results = embedding.map(passage.text for passage in passages)
        shown = tqdm(results, "Embedding", len(passages), unit=" passages")
        vectors = np.stack([result.values[0] for result in shown])
    model = hr.LanguageModel(arguments.model)

    def search(vector: np.ndarray) -> list[Passage]:
        return [passages[index] for index in np.argsort(-(vectors @ vector))[:3]]

    def answer(chat: Chat) -> Iterator[str]:
        yield from model.generate(chat, max_tokens=100)

    questions = hr.FlowData("questions")
    found = hr.FlowNode(search)(hr.FlowNode(minilm_flow())(questions))
    chats = hr.FlowNode(chat_about)(questions, found)
    # The replicas' answers are made together.
    pieces = hr.FlowNode(answer, replicas=4)(chats)
    answers = hr.FlowNode("".join, name="join", gather=True)(pieces)
    with hr.FlowGraph([answers, found]) as flow:
        for question, result in zip(
            arguments.questions, flow.map(arguments.questions), strict=True
        ):
            text, sources = result.values
            print(f"{question}\n{text}\n(from {', '.join(source.place for source in sources)})\n")


if __name__ == "__main__":
    main()
