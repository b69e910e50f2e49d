"""Stores what Transformers gives for the seeded models, since the tests run without PyTorch."""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from language_models import CONFIGS, IDS, LOGITS, ROWS, SHORT, write_folder

logits = {}
for name, config in CONFIGS.items():
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            write_folder(Path(folder), config),
            attn_implementation="eager",
            output_loading_info=True,
        )
        assert not any(report.values()), report
        logits[f"{name}.short"] = model(torch.tensor([IDS[:SHORT]])).logits[0, -1].numpy()
        logits[name] = model(torch.tensor([IDS])).logits[0, ROWS].numpy()
np.savez(LOGITS, **logits)
