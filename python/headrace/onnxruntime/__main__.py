"""Runs a program with Headrace in the place of `onnxruntime`."""

import os
import runpy
import sys
from pathlib import Path
from types import ModuleType

from headrace.onnxruntime import install

USAGE = """usage: python -m headrace.onnxruntime (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]

Runs a Python program, in which `import onnxruntime` gives headrace.onnxruntime."""


def pass_on_to_child_processes() -> None:
    """A new interpreter then finds a module named `onnxruntime` that installs this one."""
    folder = str(Path(__file__).parent / "_redirect")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))
    # The workers of `multiprocessing` take their parent's path instead.
    sys.path.insert(1, folder)


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    kind = arguments.pop(0) if arguments[:1] in (["-m"], ["-c"]) else "script"
    if not arguments or (kind == "script" and arguments[0].startswith("-")):
        print(USAGE, file=sys.stderr)
        sys.exit(2)
    program = arguments[0]
    if kind == "script" and not Path(program).is_file():
        print(f"headrace.onnxruntime: there is no file {program!r}", file=sys.stderr)
        sys.exit(2)

    install()
    pass_on_to_child_processes()
    sys.argv = arguments
    # Pickles and threads that outlive the program's last line look for its names there.
    module = sys.modules["__main__"] = ModuleType("__main__")
    if kind == "-c":
        sys.argv[0] = "-c"
        exec(program, vars(module))
    elif kind == "-m":
        runpy._run_module_as_main(program)  # type: ignore[attr-defined]
    else:
        path = Path(program).absolute()
        sys.path[0] = str(path.resolve().parent)
        module.__file__ = str(path)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))


if __name__ == "__main__":
    main(sys.argv[1:])
