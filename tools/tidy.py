"""Runs clang-tidy on all that the project compiles, and skips what passed unchanged.

A file, or a folder that is compiled as one, is unchanged if its flags, the checks and the project's
files that it includes all are.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "headrace-tidy"
# From version 22 it passes over system headers, which makes it several times as fast, and it runs
# the project's own checks.
TIDY = shutil.which("clang-tidy-22") or "clang-tidy"
VERSION = subprocess.check_output([TIDY, "--version"])


def with_includes(source: Path) -> list[Path]:
    found = [source]
    for path in found:
        for name in re.findall(r'#\s*include\s*[<"]([^>"]+)[>"]', path.read_text()):
            places = (
                path.parent,
                ROOT / "include",
                ROOT / "include/compat",
                ROOT / "src",
                ROOT / "tests",
            )
            found += [p / name for p in places if (p / name).is_file() and p / name not in found]
    return found


def tidy(entry: dict[str, str]) -> str:
    source = Path(entry["file"])
    digest = hashlib.sha256(VERSION + entry["command"].replace(str(ROOT), "").encode())
    for path in [ROOT / ".clang-tidy", *with_includes(source)]:
        digest.update(path.read_bytes())
    mark = PASSED / digest.hexdigest()
    if mark.exists():
        return ""
    print("clang-tidy", source.relative_to(ROOT), flush=True)
    # Without g++'s precompiled header, which Clang cannot read and which hides missing includes.
    flags = re.sub(r"-include \S+cmake_pch.hxx| -o \S+ -c \S+", "", entry["command"])
    options = ["--quiet", "--experimental-custom-checks"]
    command = [TIDY, *options, str(source), "--", *shlex.split(flags)[1:]]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        return done.stdout or done.stderr
    mark.touch()
    return ""


def main(build: Path) -> str:
    PASSED.mkdir(parents=True, exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    foreign = r"site-packages|/build/(?!.*/Unity/)"
    own = {e["file"]: e for e in entries if not re.search(foreign, e["file"])}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return "".join(pool.map(tidy, own.values()))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) or 0)
