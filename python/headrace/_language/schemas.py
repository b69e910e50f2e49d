"""Keeps an answer within a JSON Schema, with llguidance.

The bindings call a matcher themselves, and it calls only native code. Python code in a step would
run signal handlers, whose exceptions would end some other caller's answer.
"""

from collections.abc import Callable
from typing import Any

import llguidance

from headrace.errors import InputError

# llguidance takes a token that starts with this byte to be no text.
SPECIAL = b"\xff"
# With free white space, a small model can write nothing else until its context is full.
LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def check(matcher: llguidance.LLMatcher) -> None:
    if matcher.is_error():
        reason = matcher.get_error().partition("\n")[0]
        raise InputError(f"the schema cannot be followed: {reason}")


class SchemaCompiler:
    def __init__(
        self, texts: list[bytes], stops: list[int], encode: Callable[[str], list[int]]
    ) -> None:
        class Tokens(llguidance.TokenizerWrapper):
            __call__: Any = staticmethod(encode)

            def __init__(self) -> None:
                self.tokens = [text or b"%s[%d]" % (SPECIAL, i) for i, text in enumerate(texts)]
                self.eos_token_id, self.bos_token_id = stops[0], None
                self.special_token_ids = []
                self.is_tokenizer_wrapper = True

        self._tokenizer = llguidance.LLTokenizer(Tokens())

    def __call__(self, schema: str) -> llguidance.LLMatcher:
        try:
            grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, defaults=LAYOUT)
        except ValueError as error:
            raise InputError(f"the schema is not a JSON object: {error}") from None
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        check(matcher)
        return matcher
