"""Generating text."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._base.checks import (
    cache_options,
    file_path,
    optional,
    positive_count,
    real_number,
    whole_number,
)
from headrace._language.arguments import (
    Prompt,
    checked_text,
    native_prompt,
    schema_text,
    stop_strings,
    token_ids,
)
from headrace._language.hub import find_model


class Generation(Iterator[str]):
    """One answer, as an iterator over its pieces of text. Dropping it cancels it.

    It is made while any thread waits for this or another answer of the same model.
    """

    def __init__(self, core: _core.Generation) -> None:
        self._core = core

    def __next__(self) -> str:
        piece = self._core.next()
        if piece is None:
            raise StopIteration
        return piece

    @property
    def text(self) -> str:
        """All of it. Like `tokens` and `finish_reason`, this waits for the end."""
        return self._core.text()

    @property
    def tokens(self) -> list[int]:
        """Without the token that ended it."""
        return self._core.tokens()

    @property
    def finish_reason(self) -> Literal["stop", "length"]:
        """It is "stop", or "length" if `max_tokens` or the context ended the answer."""
        return "length" if self._core.is_cut_short() else "stop"

    @property
    def prompt_tokens(self) -> int:
        """The length of the prompt."""
        return self._core.prompt_tokens()

    def cancel(self) -> None:
        """Ends it where it stands."""
        self._core.cancel()


class LanguageModel:
    """A GGUF file, a folder with safetensors or an ONNX decoder, or a name on the hub.

    `context` is the most tokens of a prompt and its answer together. `weights` quantises a model of
    floats as it is loaded. Calls from many threads are batched, and give what they would alone.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        threads: int | None = None,
        context: int | None = None,
        weights: Literal["int8", "int4"] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        path = file_path("the source", source)
        options = (
            optional(positive_count, "threads", threads) or 0,
            cache_options(cache_dir, None)[0],
            optional(whole_number, "context", context),
            optional(checked_text, "weights", weights) or "",
        )
        found = find_model(path) if isinstance(source, str) else path
        self._core = _core.LanguageModel.open(found, *options)

    @property
    def context(self) -> int:
        """The most tokens of a prompt and its answer together."""
        return self._core.context()

    @property
    def vocabulary_size(self) -> int:
        return self._core.vocabulary_size()

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        """No token is added. Text that spells a control token stays text, unless `special`."""
        return self._core.encode(checked_text("the text", text), bool(special))

    def decode(self, ids: Iterable[int]) -> str:
        """The text that these tokens spell."""
        return self._core.decode(token_ids(ids))

    def generate(
        self,
        prompt: Prompt,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        repeat_penalty: float | None = None,
        seed: int | None = None,
        stop: str | Iterable[str] = (),
        schema: Mapping[str, Any] | str | None = None,
        ignore_eos: bool = False,
    ) -> Generation:
        """Goes on from a text or from ids, or answers a list of chat messages.

        Sampling defaults to the model's own settings, and `temperature=0` is greedy. The text ends
        before the first of `stop`. `schema` is a JSON Schema that the answer obeys.
        """
        options = {
            "max_tokens": optional(whole_number, "max_tokens", max_tokens),
            "temperature": optional(real_number, "temperature", temperature),
            "top_k": optional(whole_number, "top_k", top_k),
            "top_p": optional(real_number, "top_p", top_p),
            "min_p": optional(real_number, "min_p", min_p),
            "repeat_penalty": optional(real_number, "repeat_penalty", repeat_penalty),
            "seed": None if seed is None else whole_number("seed", seed, most=2**64 - 1) % 2**64,
            "stop": stop_strings(stop),
            "schema": optional(schema_text, "schema", schema),
            "ignore_eos": bool(ignore_eos),
        }
        return Generation(self._core.generate(native_prompt(prompt), options))

    def logits(self, ids: Iterable[int]) -> NDArray[np.float32]:
        """`[len(ids), vocabulary]`: the scores for the token after each."""
        return self._core.logits(token_ids(ids))

    def stats(self) -> dict[str, int]:
        """Those of a `Model`, and counts of steps, tokens and the key-value cache's bytes."""
        return self._core.stats()
