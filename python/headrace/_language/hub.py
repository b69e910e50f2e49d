"""Downloads a model that is named as on the Hugging Face hub."""

import contextlib
import errno
import re
from pathlib import Path
from typing import Any

from headrace.errors import ModelError

# OWNER/NAME, and maybe a GGUF file in it.
HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:/([\w./-]+\.gguf))?")
# All that Headrace reads of a folder of safetensors.
FOLDER_FILES = [
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "chat_template.jinja",
    "model.safetensors",
    "model-*.safetensors",
    "model.safetensors.index.json",
]


def download(repository: str, patterns: list[str]) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        """It never shows for a model that is here already."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, delay=1, **options)  # type: ignore[no-untyped-call]

    # A mirror may name a newer commit than it holds, so the commit is that of a file which it has.
    commit = None
    with contextlib.suppress(EntryNotFoundError):
        commit = Path(hf_hub_download(repository, "config.json", tqdm_class=LateBar)).parent.name
    return Path(
        snapshot_download(repository, revision=commit, allow_patterns=patterns, tqdm_class=LateBar)
    )


def find_model(source: str) -> str:
    """`source` itself, unless it can only be a hub's name."""
    name = HUB_NAME.fullmatch(source)
    if not name or name[1].endswith(".gguf") or Path(source.partition("/")[0]).exists():
        return source
    repository, file = name.groups()
    missing = f'there is no file or folder "{source}"'
    patterns = [re.sub(r"-\d{5}-of-", "-*-of-", file)] if file else FOLDER_FILES
    try:
        folder = download(repository, patterns)
    except Exception as error:
        reason = str(error).partition("\n")[0]
        message = f"{missing}, and the hub did not give a model of that name: {reason}"
        raise FileNotFoundError(errno.ENOENT, message) from error
    if not file and not any(folder.glob("model*.safetensors")):
        raise ModelError(f'"{source}" has no safetensors; for GGUF, write {source}/FILE.gguf')
    if file and not (folder / file).exists():
        raise FileNotFoundError(errno.ENOENT, f'"{repository}" on the hub has no file "{file}"')
    return str(folder / (file or ""))
