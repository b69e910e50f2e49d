"""Makes the benchmark's files ahead of it, in the environment that has Transformers."""

import sys
from pathlib import Path

from models import cases
from tqdm import tqdm

if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for case in tqdm(list(cases()), "Downloading and exporting", leave=False):
        case.model(Path(sys.argv[1]))
