"""Cuts pip's verbose output down to the build's progress, and shows all of it on a failure."""

import re
import sys

PROGRESS = re.compile(r"\s*(\[\d+/\d+\] (Building|Linking)|-- (Building|Downloading) )|.*warning: ")

lines = []
for line in sys.stdin:
    lines.append(line)
    if PROGRESS.match(line):
        print(line.strip(), flush=True)
if not any(line.startswith("Successfully") for line in lines[-5:]):
    sys.exit("".join(lines))
