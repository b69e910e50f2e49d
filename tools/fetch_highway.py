"""fetch_highway.py FOLDER: unpacks conda-forge's Highway there, since Debian 12's is from 2023.

Only its headers are used, and they are the same for every processor.
"""

import asyncio
import hashlib
import sys
import tempfile
from pathlib import Path

from rattler import Client, Gateway
from rattler.package_streaming import download_to_path, extract

PACKAGE = "libhwy ==1.4.0 h57c4cff_2"
SHA256 = "06ab9eb5db305b29f0f671dced4a43eca4b0c1990351bad963d25341057f74d4"


async def fetch(folder: Path) -> None:
    (records,) = await Gateway().query(["conda-forge"], ["linux-64"], [PACKAGE], recursive=False)
    # The build uses the folder if it exists, so it appears whole or not at all.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        archive = Path(scratch) / "highway.conda"
        await download_to_path(Client(), records[0].url, archive)
        if hashlib.sha256(archive.read_bytes()).hexdigest() != SHA256:
            sys.exit(f"{records[0].url} does not have the expected checksum")
        unpacked = Path(scratch) / "highway"
        extract(archive, unpacked)
        unpacked.rename(folder)


if __name__ == "__main__":
    asyncio.run(fetch(Path(sys.argv[1])))
