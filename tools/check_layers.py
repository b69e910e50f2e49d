"""Checks that each folder uses only itself and the rows above it, and that there is no cycle."""

import sys
from collections.abc import Iterator
from pathlib import Path

from import_graph import find_cycle, import_graph, include_graph, includes

ROWS = [
    ["base"],
    ["graph", "ir"],
    ["formats", "lower", "passes"],
    ["plan", "autodiff", "text"],
    ["cpu", "cuda", "cache"],
    ["profile"],
    ["engine"],
    ["flow", "data"],
    ["train", "language"],
    ["quantise", "serve"],
    ["cli", "compat"],
]
# The same for the folders of src/compat and src/serve.
INNER_ROWS = {
    "compat": [
        ["common"],
        ["acl", "profiling"],
        ["graphs"],
        ["stages", "workspaces"],
        ["functions"],
        ["dataflow"],
        ["sessions"],
    ],
    "serve": [["exchange", "page"], ["models"], ["api"], ["transport"]],
}
# The folder that each public header belongs to.
PUBLIC = {
    **dict.fromkeys(["export.h", "error.h", "interrupt.h", "tensor.h"], "base"),
    **dict.fromkeys(["graph.h", "operator.h"], "graph"),
    "profile.h": "profile",
    **dict.fromkeys(["model.h", "stream.h", "variable.h"], "engine"),
    **dict.fromkeys(["message.h", "function.h", "flow_node.h", "flow.h"], "flow"),
    "data.h": "data",
    "trainer.h": "train",
    "language_model.h": "language",
    "quantize.h": "quantise",
    "headrace.h": "cli",
}
# What the library exports for the bindings alone.
LENT = (
    "base/device_memory.h",
    "base/dtype_traits.h",
    "base/thread_id.h",
    "cli/command.h",
    "engine/embedding.h",
    "flow/embedding.h",
    "flow/workers/workers.h",
    "serve/host.h",
    "serve/server.h",
)
# What the Graph Engine's library exports for the extension of headrace.dataflow alone.
LENT_TO_DATAFLOW = (
    "compat/functions/messages.h",
    "compat/graphs/hosted_functions.h",
    "compat/sessions/feeding.h",
    "compat/stages/envelope.h",
)
# The same for the parts of the Python package.
PYTHON_ROWS = [
    ["errors"],
    ["_core"],
    ["_base"],
    ["_graph"],
    ["_engine"],
    ["_train", "_language", "_quantize"],
    ["_flow"],
    ["_command", "_serve", "backend", "dataflow", "onnxruntime"],
    ["__main__"],
]
ROW_OF = {folder: number for number, row in enumerate(ROWS) for folder in row}


def folder_of(include: str) -> str | None:
    first, _, rest = include.partition("/")
    return PUBLIC[rest] if first == "headrace" else first if first in ROW_OF else None


def inner_violations(root: Path, part: str) -> Iterator[str]:
    row_of = {folder: number for number, row in enumerate(INNER_ROWS[part]) for folder in row}
    for path in sorted(root.glob(f"src/{part}/*/*")):
        folder = path.parent.name
        for include in includes(path):
            other = include.split("/")[1] if Path(include).match(f"{part}/*/*") else folder
            if other != folder and row_of[other] >= row_of[folder]:
                yield f"{path.relative_to(root)} includes {include}, which is not in a row above"


def violations(root: Path) -> Iterator[str]:
    public = sorted(root.glob("include/headrace/*.h"))
    owners = {path: PUBLIC[path.name] for path in public}
    owners |= {path: path.relative_to(root).parts[1] for path in sorted(root.glob("src/*/**/*.*"))}
    for path, own in owners.items():
        for include in includes(path):
            other = folder_of(include)
            if other not in (None, own) and ROW_OF[str(other)] >= ROW_OF[own]:
                yield f"{path.relative_to(root)} includes {include}, which is not in a row above"
            is_standard = "." not in include and "/" not in include
            if path in public and not is_standard and not include.startswith("headrace/"):
                yield f"{path.relative_to(root)} is public, but includes {include}"
    for part in INNER_ROWS:
        yield from inner_violations(root, part)
    for path in sorted(root.glob("python/bindings/**/*.*")):
        # The Graph Engine's own headers have a folder "graph" too.
        graph_engine = [
            str(header.relative_to(root / "include/compat"))
            for header in root.glob("include/compat/*/*")
        ]
        lent = [*LENT_TO_DATAFLOW, *graph_engine] if path.parent.name == "dataflow" else LENT
        for include in includes(path):
            if include.partition("/")[0] in ROW_OF and include not in lent:
                yield f"{path.relative_to(root)} includes {include}, which is not public"


def python_violations(root: Path) -> Iterator[str]:
    row_of = {part: number for number, row in enumerate(PYTHON_ROWS) for part in row}
    # The package itself is in no row: it gathers the public names, and workers ask for its version.
    graph = {module: imported for module, imported in import_graph(root).items() if "." in module}
    part_of = {module: module.split(".")[1] for module in graph}
    for module, part in part_of.items():
        if part not in row_of:
            yield f"{module} is in no row of PYTHON_ROWS"
            continue
        for other in sorted(graph[module] & graph.keys()):
            if part_of[other] != part and row_of.get(part_of[other], -1) >= row_of[part]:
                yield f"{module} imports {other}, which is not in a row above"


def cycles(root: Path) -> Iterator[str]:
    for kind, graph in [("includes", include_graph(root)), ("imports", import_graph(root))]:
        cycle = find_cycle(graph)
        if cycle:
            yield f"these {kind} form a cycle: {' -> '.join(cycle)}"


if __name__ == "__main__":
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]
    sys.exit("\n".join([*violations(root), *python_violations(root), *cycles(root)]) or 0)
