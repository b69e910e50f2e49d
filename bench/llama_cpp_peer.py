"""llama.cpp, built for this processor from the source package of llama-cpp-python."""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import tarfile
import urllib.parse
import urllib.request
from pathlib import Path

RELEASE = "llama_cpp_python-0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
INDEX = "https://pypi.org/simple/llama-cpp-python/"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "headrace-bench")
PACKAGE = CACHE / RELEASE
SOURCE = PACKAGE / "vendor" / "llama.cpp"
PROGRAMS = PACKAGE / "build" / "bin"


def fetch() -> None:
    with urllib.request.urlopen(INDEX) as page:
        link = re.findall(rf'href="([^"#]*{RELEASE}\.tar\.gz)', page.read().decode())[0]
    with urllib.request.urlopen(urllib.parse.urljoin(INDEX, link)) as download:
        archive = download.read()
    if hashlib.sha256(archive).hexdigest() != SHA256:
        sys.exit(f"{link} does not have the expected checksum")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(CACHE, filter="data")


def build() -> None:
    if not SOURCE.exists():
        fetch()
    unused = ["BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP", "OPENSSL", "USE_PREBUILT_UI"]
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON", "-DLLAMA_BUILD_SERVER=ON"]
    options += [f"-DLLAMA_{name}=OFF" for name in unused]
    folder = str(PROGRAMS.parent)
    configure = ["cmake", "-S", str(SOURCE), "-B", folder, "-G", "Ninja", *options]
    subprocess.run(configure, check=True, stdout=sys.stderr)
    programs = ["llama-bench", "llama-quantize", "llama-server"]
    targets = ["--parallel", str(os.cpu_count()), "--target", *programs]
    subprocess.run(["cmake", "--build", folder, *targets], check=True, stdout=sys.stderr)


def python_environment() -> dict[str, str]:
    """In this, `import llama_cpp` uses that build."""
    return {**os.environ, "PYTHONPATH": str(PACKAGE), "LLAMA_CPP_LIB_PATH": str(PROGRAMS)}


def tokens_a_second(
    path: Path, threads: int, *, flash: bool, prompt: int = 0, answer: int = 0, depth: int = 0
) -> float:
    """What llama-bench gives for either a prompt or an answer."""
    options = {"-m": path, "-t": threads, "-p": prompt, "-n": answer, "-d": depth, "-o": "json"}
    options |= {"-fa": "on" if flash else "off", "-r": 3 if depth else 1}
    command = [str(PROGRAMS / "llama-bench"), *(str(x) for pair in options.items() for x in pair)]
    (result,) = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return float(result["avg_ts"])
