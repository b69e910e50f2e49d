"""conda_environment.py FOLDER PACKAGE...: installs conda-forge's packages there, once."""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def create(folder: Path, packages: list[str]) -> None:
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, folder, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    finished = folder / "finished"
    if not finished.exists():
        print("Installing", *sys.argv[2:], flush=True)
        asyncio.run(create(folder, sys.argv[2:]))
        finished.touch()
