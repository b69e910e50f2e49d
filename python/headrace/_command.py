"""The `headrace` command lives in the library. This gives it Python for pipeline files."""

import functools
import importlib
import importlib.util
import json
import math
import re
import signal
import sys
import sysconfig
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any

import numpy as np

from headrace import _core
from headrace._flow.functions import FunctionPp


def _import_file(path: Path) -> ModuleType:
    # Named for its whole path, so that two folders can each have a stages.py.
    name = f"headrace_file:{path}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        sys.modules[name] = module
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load_function(name: str, folder: Path, parameters: str) -> _core.FunctionPp:
    """Finds "file.py:name" or "module:name". Either can import from the pipeline file's folder."""
    place, colon, attribute = name.rpartition(":")
    if not colon:
        raise ValueError('write it as "file.py:function" or "module:function"')
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    is_file = place.endswith(".py")
    module = _import_file((folder / place).resolve()) if is_file else importlib.import_module(place)
    function: Any = functools.reduce(getattr, attribute.split("."), module)
    return FunctionPp(function, **json.loads(parameters))._core


def _to_json_types(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "f":
            # Through text, to get the shortest digits that give the same float32.
            value = value.astype(str).astype(float)
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_types(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # JSON has no such numbers, so they become strings.
    return value


def to_json(value: Any) -> str:
    return json.dumps(_to_json_types(value), default=str)


def _is_users(file: str) -> bool:
    libraries = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    return not file.startswith(tuple(libraries))


def locate_error(error: BaseException) -> str:
    """The innermost line of the user's own code that it passed, or else of any but Headrace's."""
    places = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    # A worker's traceback comes as a note.
    places += re.findall(
        r'^  File "(.*)", line (\d+)', "\n".join(getattr(error, "__notes__", [])), re.M
    )
    package = str(Path(__file__).parent)
    places = [(file, line) for file, line in places if not file.startswith(("<", package))]
    places = [(file, line) for file, line in places if _is_users(file)] or places
    return "{}:{}".format(*places[-1]) if places else ""


def main() -> int:
    # Behave as any other command does on Ctrl-C and on a closed pipe.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # Standard output is for results, so what a pipeline's functions print goes beside the errors.
    sys.stdout = sys.stderr
    return _core.run_command(sys.argv[1:])
