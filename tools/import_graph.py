"""Which Python modules import which, and which C++ files include which."""

import ast
import re
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Graph = Mapping[str, set[str]]
INCLUDE_FOLDERS = ["src", "include", "include/compat"]


def includes(path: Path) -> list[str]:
    return re.findall(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', path.read_text(), re.MULTILINE)


def include_graph(root: Path) -> Graph:
    """By each file's path below `root`. Files of other projects are left out."""
    graph = {}
    for folder in ["include", "src", "python/bindings"]:
        for path in sorted(root.glob(f"{folder}/**/*.*")):
            searched = [path.parent, *(root / name for name in INCLUDE_FOLDERS)]
            candidates = [place / include for include in includes(path) for place in searched]
            graph[str(path.relative_to(root))] = {
                str(file.relative_to(root)) for file in candidates if file.is_file()
            }
    return graph


def imported_names(path: Path) -> Iterator[tuple[str, str]]:
    """For each import, what it names, and the module that it takes that from."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module}.{alias.name}", str(node.module)) for alias in node.names)


def import_graph(root: Path) -> Graph:
    """By each module's name. Imports inside functions and under TYPE_CHECKING count too."""
    paths = {}
    for path in sorted(root.glob("python/headrace/**/*.py*")):
        if path.suffix in (".py", ".pyi"):
            parts = path.relative_to(root / "python").with_suffix("").parts
            paths[".".join(parts).removesuffix(".__init__")] = path
    graph = {}
    for module, path in paths.items():
        imported = {name if name in paths else source for name, source in imported_names(path)}
        graph[module] = imported & paths.keys()
    return graph


def find_cycle(graph: Graph) -> list[str]:
    """A path along the edges that ends where it began, or else an empty list."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []
