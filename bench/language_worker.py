"""language_worker.py JOB ARGUMENTS: one measurement in a process of its own, as JSON.

Each job imports only its own engine, and does so before it starts a clock.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from memory import peak_mib

THREADS = 2
PROMPT_TOKENS = 512
ANSWER_TOKENS = 64
CONTEXT = 1024
# Text that repeats would be guessed, which the peers are not asked to do.
NO_REPEATS: dict[str, Any] = {"temperature": 5.0, "top_k": 20, "top_p": 1.0, "ignore_eos": True}


def random_ids(count: int) -> list[int]:
    """New each time, so that nothing is reused."""
    return [int(x) for x in np.random.default_rng().integers(100, 40000, count)]


def rate(count: int, action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return count / (time.perf_counter() - started)


def headrace_speed(path: str, answer: int = 0, depth: int = 0, callers: int = 1) -> float:
    """Tokens a second of answers, with their sampling, or else of a prompt."""
    import headrace as hr

    model = hr.LanguageModel(path, threads=THREADS)

    def read_prompt() -> float:
        ids = random_ids(PROMPT_TOKENS)
        return rate(PROMPT_TOKENS, lambda: model.generate(ids, max_tokens=1).tokens)

    if not answer:
        read_prompt()
        return read_prompt()
    prompts = [random_ids(depth + 1) for _ in range(callers)]

    def write_answers(length: int) -> float:
        guessed = model.stats()["guessed_tokens"]
        started = time.perf_counter()
        answers = [model.generate(ids, max_tokens=length, **NO_REPEATS) for ids in prompts]
        tokens = sum(len(each.tokens) for each in answers)
        seconds = time.perf_counter() - started
        return (tokens - (model.stats()["guessed_tokens"] - guessed)) / seconds

    write_answers(2)
    return float(np.mean([write_answers(answer) for _ in range(3 if depth else 1)]))


def genai_speed(path: str, answer: int = 0) -> float:
    import onnxruntime_genai as genai

    config = genai.Config(path)
    session = {"session_options": {"intra_op_num_threads": THREADS}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model = genai.Model(config)
    settings = genai.GeneratorParams(model)
    settings.set_search_options(max_length=CONTEXT, min_length=CONTEXT, do_sample=False)

    def run() -> float:
        generator = genai.Generator(model, settings)
        if not answer:
            return rate(PROMPT_TOKENS, lambda: generator.append_tokens(random_ids(PROMPT_TOKENS)))
        generator.append_tokens(random_ids(1))
        generator.generate_next_token()
        return rate(answer, lambda: [generator.generate_next_token() for _ in range(answer)])

    run()
    return run()


def headrace_start(
    path: str, cache_dir: str | None, reads_long_prompt: bool
) -> tuple[float, float]:
    """The seconds to the first token of a short prompt, and the peak MiB."""
    import headrace as hr

    started = time.perf_counter()
    model = hr.LanguageModel(path, threads=THREADS, context=CONTEXT, cache_dir=cache_dir)
    list(model.generate(random_ids(8), max_tokens=1))
    seconds = time.perf_counter() - started
    if reads_long_prompt:
        list(model.generate(random_ids(PROMPT_TOKENS), max_tokens=8, ignore_eos=True))
    return seconds, peak_mib()


def llama_opener(path: str) -> Callable[..., Any]:
    from llama_cpp import Llama

    threads = {"n_threads": THREADS, "n_threads_batch": THREADS}
    return lambda **more: Llama(
        path, n_ctx=CONTEXT, flash_attn=True, verbose=False, **threads, **more
    )


def llama_start(path: str, maps_file: bool, reads_long_prompt: bool) -> tuple[float, float]:
    open_model = llama_opener(path)
    started = time.perf_counter()
    model = open_model(use_mmap=maps_file)
    model.eval(random_ids(8))
    seconds = time.perf_counter() - started
    if reads_long_prompt:
        model.reset()
        for count in [PROMPT_TOKENS] + [1] * 8:
            model.eval(random_ids(count))
    return seconds, peak_mib()


def save_llama_logits(path: str, ids: list[int], out: str) -> None:
    model = llama_opener(path)(logits_all=True)
    model.eval(ids)
    np.save(out, model.scores[: len(ids)])


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
