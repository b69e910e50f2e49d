"""This process's memory. It imports nothing that would add to it."""

import re
from pathlib import Path


def _mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def resident_mib() -> float:
    return _mib("VmRSS")


def peak_mib() -> float:
    return _mib("VmHWM")
