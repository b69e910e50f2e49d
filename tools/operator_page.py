"""Rewrites the tables of docs/operators.md from `headrace ops`."""

import json
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"
MARK = "<!-- tools/operator_page.py writes the rest of this page. -->\n"


def current_page() -> str:
    rows = json.loads(subprocess.check_output([sys.executable, "-m", "headrace", "ops", "--json"]))
    text = PAGE.read_text().partition(MARK)[0] + MARK
    for domain in sorted({row["domain"] for row in rows}):
        text += (
            f"\n## {domain or 'ai.onnx'}\n\n| Operator | From opset | Attributes |\n|---|---|---|\n"
        )
        for row in (row for row in rows if row["domain"] == domain):
            name = row["name"] + (" †" if row["ends_stage"] else "")
            text += f"| {name} | {row['since_opset']} | {', '.join(row['attributes'])} |\n"
    return text


if __name__ == "__main__":
    PAGE.write_text(current_page())
