"""compile_alone.py BUILD [FILE...]: checks that each source and header compiles by itself.

The build joins a folder into one file and precompiles the standard headers, and both hide a missing
include. Given files, it checks only those.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compile_commands import ROOT, Unit, units_of

# Highway compiles these once for each target, inside a source that has included what they need.
FRAGMENT = "-inl.h"


def flags_by_file(units: list[Unit]) -> dict[Path, list[str]]:
    """A header gets the flags of the first unit that includes it."""
    flags: dict[Path, list[str]] = {}
    for unit in units:
        for path in unit.files():
            is_code = path.suffix in (".cc", ".h") and not path.name.endswith(FRAGMENT)
            if is_code and not path.is_relative_to(ROOT / "build"):
                flags.setdefault(path, [unit.compiler, *unit.flags])
    return flags


def errors_in(path: Path, command: list[str]) -> str:
    print("alone", path.relative_to(ROOT), flush=True)
    arguments = [*command, "-fsyntax-only", "-w", "-x", "c++", str(path)]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    return "" if done.returncode == 0 else done.stderr


def main(build: Path, chosen: list[str]) -> str:
    commands = flags_by_file(units_of(build))
    if chosen:
        wanted = {Path(name).resolve() for name in chosen}
        commands = {path: command for path, command in commands.items() if path in wanted}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return "".join(pool.map(errors_in, commands, commands.values()))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]) or 0)
