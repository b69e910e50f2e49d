"""Checks what users give a language model, and puts it in the forms that the extension takes."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from headrace._base.checks import whole_number
from headrace.errors import InputError

Message = Mapping[str, Any]
Prompt = str | Iterable[int] | Sequence[Message]


def checked_text(name: str, text: Any) -> str:
    if not isinstance(text, str):
        raise InputError(f"{name} must be a str, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{name} has half of a surrogate pair at {error.start}") from None
    return text


def _items_of(name: str, values: Any, wanted: str) -> list[Any]:
    try:
        if not isinstance(values, str | bytes | Mapping):
            return list(values)
    except TypeError:
        pass
    raise InputError(f"{name} must be {wanted}, not {type(values).__name__}")


def token_ids(ids: Any) -> list[int]:
    items = _items_of("the ids", ids, "a list of whole numbers")
    return [whole_number("a token's id", item, -(2**31), 2**31 - 1) for item in items]


def _content_of(content: Any) -> str:
    """OpenAI's clients may give it as a list of parts."""
    if not isinstance(content, list):
        return checked_text("a message's content", content)
    if not all(isinstance(part, Mapping) and part.get("type") == "text" for part in content):
        raise InputError('each part of a message must be like {"type": "text", "text": "Hi"}')
    return "".join(checked_text("a part's text", part.get("text")) for part in content)


def _role_and_content(message: Any) -> tuple[str, str]:
    keys = message if isinstance(message, Mapping) else {}
    if {key for key, value in keys.items() if value is not None} != {"role", "content"}:
        raise InputError('each message must have just a "role" and a "content"')
    return checked_text("a message's role", message["role"]), _content_of(message["content"])


def native_prompt(prompt: Any) -> str | list[int] | tuple[tuple[str, str], ...]:
    if isinstance(prompt, str):
        return checked_text("the prompt", prompt)
    items = _items_of("the prompt", prompt, "a text, a list of ids or a list of messages")
    if any(isinstance(item, Mapping) for item in items):
        return tuple(map(_role_and_content, items))
    return token_ids(items)


def stop_strings(stop: Any) -> list[str]:
    if stop is None:
        return []
    items = [stop] if isinstance(stop, str) else _items_of("stop", stop, "a list of texts")
    return [checked_text("a stop string", item) for item in items]


def schema_text(name: str, schema: Any) -> str:
    if isinstance(schema, str):
        return checked_text(name, schema)
    try:
        return json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{name} must be a JSON Schema, as a dict or as text: {error}") from None
