"""What a user of each package would write. It knows nothing of Headrace.

It answers each line of its input with the seconds that the task took, and saves the last results.
"""

import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

SENTENCES = [
    "The mill stands where the river narrows, a mile above the old stone bridge.",
    "Water runs along the headrace and falls on a wheel of oak and iron.",
    "In 1874 it ground 320 sacks of flour a week.",
    "Visitors are welcome from April to October, except on Mondays.",
    "Please keep children away from the sluice gate.",
    "Tickets cost 7.50, and the tour takes about forty minutes.",
]
FONT = "/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf"

Task = Callable[[], dict[str, Any]]


def rapidocr_task(folder: Path) -> Task:
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    page = Image.new("RGB", (1100, 480), "white")
    text = "\n".join(SENTENCES)
    ImageDraw.Draw(page).text((30, 30), text, "black", ImageFont.truetype(FONT, 24), spacing=40)
    engine = RapidOCR(params={"Global.log_level": "error"})

    def read() -> dict[str, Any]:
        result = engine(np.asarray(page))
        return {"texts": result.txts, "boxes": result.boxes, "scores": result.scores}

    return read


def magika_task(folder: Path) -> Task:
    from magika import Magika

    library = Path(sysconfig.get_path("stdlib"))
    paths = sorted(path for path in library.glob("[a-l]*/*") if path.is_file())[::3][:100]
    magika = Magika()

    def identify() -> dict[str, Any]:
        results = magika.identify_paths(paths)
        return {
            "labels": [str(result.output.label) for result in results],
            "scores": [result.score for result in results],
        }

    return identify


def piper_task(folder: Path) -> Task:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(folder / "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    # The two engines draw different random numbers.
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def speak() -> dict[str, Any]:
        chunks = voice.synthesize(" ".join(SENTENCES), without_noise)
        return {"audio": np.concatenate([chunk.audio_float_array for chunk in chunks])}

    return speak


def silero_task(folder: Path) -> Task:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    speech = np.load(folder / "piper-onnxruntime.npz")["audio"]
    resampled = np.interp(np.arange(0, len(speech), 22050 / 16000), range(len(speech)), speech)
    parts = [np.pad(part, 16000) for part in np.array_split(resampled, 4)]
    audio = torch.tensor(np.concatenate(parts), dtype=torch.float32)
    model = load_silero_vad(onnx=True)

    def listen() -> dict[str, Any]:
        spans = get_speech_timestamps(audio, model)
        return {
            "spans": [[span["start"], span["end"]] for span in spans],
            "probabilities": model.audio_forward(audio, 16000).numpy(),
        }

    return listen


def fastembed_task(folder: Path) -> Task:
    from fastembed import TextEmbedding

    name = "sentence-transformers/all-MiniLM-L6-v2"
    embedding = TextEmbedding(name, specific_model_path=str(folder / "minilm"))
    texts = [f"{first} {second}" for first in SENTENCES for second in SENTENCES]
    return lambda: {"vectors": list(embedding.embed(texts))}


TASKS = {
    "rapidocr": rapidocr_task,
    "magika": magika_task,
    "piper": piper_task,
    "silero-vad": silero_task,
    "fastembed": fastembed_task,
}


def main(name: str, folder: Path) -> None:
    engine = onnxruntime.InferenceSession.__module__.partition(".")[0]
    task = TASKS[name](folder)
    for _ in sys.stdin:
        started = time.perf_counter()
        results = task()
        seconds = time.perf_counter() - started
        np.savez(folder / f"{name}-{engine}.npz", **results)
        print(seconds, flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
