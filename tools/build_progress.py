"""Cuts pip's verbose output down to the build's progress, and shows all of it on a failure."""

import re
import sys

lines = []
for line in sys.stdin:
    lines.append(line)
    if re.match(r"\s*\[\d+/\d+\] (Building|Linking)|.*warning: ", line):
        print(line.strip(), flush=True)
if not any(line.startswith("Successfully installed") for line in lines):
    sys.exit("".join(lines))
