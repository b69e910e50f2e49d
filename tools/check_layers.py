"""Checks that each folder includes only itself and the rows above it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROWS = [
    ["base"],
    ["graph", "ir"],
    ["formats", "lower", "passes"],
    ["plan", "autodiff"],
    ["cpu", "cuda", "cache"],
    ["profile"],
    ["engine"],
    ["flow"],
    ["train"],
    ["cli", "compat"],
]
# The same for the folders of src/compat.
COMPAT_ROWS = [
    ["common"],
    ["acl", "profiling"],
    ["graphs"],
    ["stages", "workspaces"],
    ["functions"],
    ["dataflow"],
    ["sessions"],
]
# The folder that each public header belongs to.
PUBLIC = {
    **dict.fromkeys(["export.h", "error.h", "interrupt.h", "tensor.h"], "base"),
    **dict.fromkeys(["graph.h", "operator.h"], "graph"),
    "profile.h": "profile",
    **dict.fromkeys(["model.h", "stream.h", "variable.h"], "engine"),
    **dict.fromkeys(["message.h", "function.h", "flow_node.h", "flow.h"], "flow"),
    **dict.fromkeys(["trainer.h", "headrace.h"], "train"),
}
# What the library exports for the bindings alone.
LENT = ("base/dtype_traits.h", "cli/command.h", "flow/embedding.h", "flow/workers/workers.h")
# What the Graph Engine's library exports for the extension of headrace.dataflow alone.
LENT_TO_DATAFLOW = (
    "compat/functions/messages.h",
    "compat/graphs/hosted_functions.h",
    "compat/sessions/feeding.h",
    "compat/stages/envelope.h",
)
ROW_OF = {folder: number for number, row in enumerate(ROWS) for folder in row}


def includes(path: Path) -> list[str]:
    return re.findall(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', path.read_text(), re.MULTILINE)


def folder_of(include: str) -> str | None:
    first, _, rest = include.partition("/")
    return PUBLIC[rest] if first == "headrace" else first if first in ROW_OF else None


def compat_violations(root: Path) -> Iterator[str]:
    row_of = {folder: number for number, row in enumerate(COMPAT_ROWS) for folder in row}
    for path in sorted(root.glob("src/compat/*/*")):
        folder = path.parent.name
        for include in includes(path):
            other = include.split("/")[1] if include.startswith("compat/") else folder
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
    yield from compat_violations(root)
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


if __name__ == "__main__":
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]
    sys.exit("\n".join(violations(root)) or 0)
