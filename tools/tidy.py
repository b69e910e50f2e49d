"""Runs clang-tidy on all that the project compiles, and skips what passed unchanged.

A file, or a folder that is compiled as one, is unchanged if its flags, the checks and the project's
files that it includes all are.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compile_commands import ROOT, Unit, units_of

PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "headrace-tidy"
# From version 22 it passes over system headers, which makes it several times as fast, and it runs
# the project's own checks.
TIDY = shutil.which("clang-tidy-22") or "clang-tidy"
VERSION = subprocess.check_output([TIDY, "--version"])
# g++ lacks this warning, so its flags do not ask for it.
OPTIONS = ["--quiet", "--experimental-custom-checks", "--extra-arg=-Wcomma"]


def mark_of(unit: Unit) -> Path:
    settings = " ".join(OPTIONS + unit.flags).replace(str(ROOT), "")
    digest = hashlib.sha256(VERSION + settings.encode())
    for path in [ROOT / ".clang-tidy", *unit.files()]:
        digest.update(path.read_bytes())
    return PASSED / digest.hexdigest()


def findings_in(unit: Unit) -> str:
    mark = mark_of(unit)
    if mark.exists():
        return ""
    print("clang-tidy", unit.source.relative_to(ROOT), flush=True)
    command = [TIDY, *OPTIONS, str(unit.source), "--", *unit.flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        return done.stdout or done.stderr
    mark.touch()
    return ""


def main(build: Path) -> str:
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return "".join(pool.map(findings_in, units_of(build)))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) or 0)
