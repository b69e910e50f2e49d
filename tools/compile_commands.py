"""What a build compiles, from CMake's compile_commands.json."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INCLUDE_FOLDERS = [ROOT / name for name in ("include", "include/compat", "src", "tests", "python")]
# Libraries' sources, and what CMake generates apart from the files that join a folder.
FOREIGN = r"site-packages|/build/(?!.*/Unity/)"


@dataclass(frozen=True)
class Unit:
    """A source file, or a folder that is compiled as one."""

    source: Path
    compiler: str
    flags: list[str]

    def files(self) -> list[Path]:
        """The source, and all of the project's files that it includes."""
        found = [self.source]
        for path in found:
            for name in re.findall(r'#\s*include\s*[<"]([^>"]+)[>"]', path.read_text()):
                for folder in [path.parent, *INCLUDE_FOLDERS]:
                    candidate = (folder / name).resolve()
                    if candidate.is_file() and candidate not in found:
                        found.append(candidate)
        return found


def units_of(build: Path) -> list[Unit]:
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if re.search(FOREIGN, entry["file"]):
            continue
        # Without the precompiled header, which only its own compiler can read.
        command = re.sub(r"-include \S+cmake_pch.hxx| -o \S+ -c \S+", "", entry["command"])
        compiler, *flags = shlex.split(command)
        units[entry["file"]] = Unit(Path(entry["file"]), compiler, flags)
    return list(units.values())
