"""What the Graph Engine layer adds to a run."""

import json
import subprocess
from pathlib import Path

from report import print_table


def measure(program: Path) -> None:
    rows = [["Call", "Native us", "Through the layer us", "Added us"]]
    for line in subprocess.check_output([program], text=True).splitlines():
        way, native, layered = json.loads(line)
        rows.append([way, f"{native:.2f}", f"{layered:.2f}", f"{layered - native:.2f}"])
    print_table("One 64x64 layer through the Graph Engine API, beside run or run_async.", rows)
