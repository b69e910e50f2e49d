"""Makes the name `onnxruntime` stand for this package."""

import importlib
import importlib.metadata
import os
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

# Of the ONNX Runtime whose interface this is.
VERSION = "1.32.0"
NAME = "onnxruntime"
OWN_NAME = "headrace.onnxruntime"
# Plain Python that only works on files, or through sessions.
TOOLS = ("datasets", "quantization", "tools", "transformers")


class _Distribution(importlib.metadata.Distribution):
    """For programs that ask the installer's records whether ONNX Runtime is there."""

    def read_text(self, filename: str) -> str | None:
        return f"Name: {NAME}\nVersion: {VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


class _Finder(importlib.metadata.DistributionFinder):
    """Takes the tools from the real package, if that is installed. They then run on Headrace."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent, _, tool = fullname.partition(".")
        if parent != NAME or tool not in TOOLS:
            return None
        return PathFinder.find_spec(fullname, [str(Path(folder, NAME)) for folder in sys.path])

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> Iterator[importlib.metadata.Distribution]:
        if context is not None and context.name == NAME:
            yield _Distribution()


def install() -> None:
    """Makes later imports of `onnxruntime` in this process give `headrace.onnxruntime`."""
    own = sys.modules[OWN_NAME]
    if sys.modules.get(NAME) is own:
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == NAME]:
        del sys.modules[name]
    sys.modules[NAME] = own
    # Imported again under another name, a module would have classes of its own.
    inner = [module.name for module in pkgutil.iter_modules(own.capi.__path__, "capi.")]
    for name in ["capi", *inner]:
        sys.modules[f"{NAME}.{name}"] = importlib.import_module(f"{OWN_NAME}.{name}")
    sys.meta_path.append(_Finder())
