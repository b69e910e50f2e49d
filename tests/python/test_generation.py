"""Sampling, and that batching, reuse and guessing change no token."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from language_models import CONFIGS, IDS, write_folder

import headrace as hr

ENDLESS = {"ignore_eos": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("llama"), CONFIGS["llama"])


@pytest.fixture
def model(folder):
    return hr.LanguageModel(folder)


def greedy_by_logits(model, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(model.logits(ids)[-1].argmax()))
    return ids[len(prompt) :]


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("weights", [None, "int4"])
def test_a_row_has_the_same_bits_in_any_step(name, weights, tmp_path):
    folder = write_folder(tmp_path, CONFIGS[name])
    model, alone = (hr.LanguageModel(folder, weights=weights, threads=n) for n in (None, 1))
    logits = alone.logits(IDS)
    # The long rope starts at 65 tokens. The last step has 1, 2, 5, 9 and 44 rows.
    for count in [65, 130, 197, 265, 300]:
        np.testing.assert_array_equal(model.logits(IDS[:count]), logits[:count])
    answer = model.generate(IDS[:58], max_tokens=12, temperature=0, **ENDLESS)
    assert answer.tokens == greedy_by_logits(model, IDS[:58], 12)
    assert (answer.finish_reason, answer.prompt_tokens) == ("length", 58)


def test_decoding_compiles_nothing(model):
    def decode(count):
        assert len(model.generate([5], max_tokens=count, seed=1, **ENDLESS).tokens) == count

    decode(5)
    compiles = model.stats()["compiles"]
    decode(300)
    # Only a step with guesses has other sizes.
    assert model.stats()["compiles"] <= compiles + 2


@pytest.mark.parametrize("context", [None, 128])
def test_callers_get_what_they_would_alone(folder, context):
    """With a small context they fill the cache, and must wait."""

    def ask(model, i):
        prompt = IDS[: 30 + i % 3 * 20] + IDS[200 + i : 200 + i + i % 7]
        return model.generate(prompt, max_tokens=50, seed=i, temperature=i % 2, **ENDLESS)

    expected = [ask(hr.LanguageModel(folder), i).tokens for i in range(70)]
    model = hr.LanguageModel(folder, context=context)
    answers = [ask(model, i) for i in range(70)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda answer: answer.tokens, answers[::-1])) == expected[::-1]
    stats = model.stats()
    assert stats["steps"] < 70 * 50 / 10
    assert stats["reused_tokens"] > 60 * 30
    assert (stats["cache_bytes"] == stats["max_cache_bytes"]) == (context == 128)


def test_a_later_turn_reuses_the_earlier_ones(model, folder):
    first = model.generate(IDS[:100], max_tokens=20, **ENDLESS).tokens
    for prompt, reused in [(IDS[:100] + first + IDS[:9], 119), ([*IDS[:70], 3, 4], 70)]:
        before = model.stats()["reused_tokens"]
        answers = [
            m.generate(prompt, seed=3, max_tokens=9) for m in (model, hr.LanguageModel(folder))
        ]
        assert answers[0].tokens == answers[1].tokens
        assert model.stats()["reused_tokens"] - before == reused


def test_a_repeated_prompt_takes_no_more_memory(folder):
    model, sizes = hr.LanguageModel(folder), []
    for count in [9, 9, 3, 20, 9, 1, 20]:
        assert len(model.generate([5, 6, 7], max_tokens=count, ignore_eos=True).tokens) == count
        sizes.append(model.stats()["cache_bytes"])
    # One page is kept, and one is in use.
    assert max(sizes) == 2 * sizes[0]


def test_an_answer_that_repeats_itself_is_guessed(tmp_path):
    model = hr.LanguageModel(write_folder(tmp_path, CONFIGS["gemma2"]))
    tokens = model.generate([7], max_tokens=200, **ENDLESS).tokens
    stats = model.stats()
    assert tokens == model.logits([7, *tokens[:-1]]).argmax(1).tolist()
    assert stats["guessed_tokens"] > 20
    assert stats["steps"] + stats["guessed_tokens"] == 200


def probabilities(logits, temperature=1, top_k=0, top_p=1, min_p=0, repeat_penalty=1):
    logits = logits.astype(np.float64)
    seen = logits[IDS[:60]]
    logits[IDS[:60]] = np.where(seen > 0, seen / repeat_penalty, seen * repeat_penalty)
    order = np.argsort(-logits)
    weights = np.exp((logits[order] - logits.max()) / temperature)
    weights[top_k or len(weights) :] = 0
    weights[np.cumsum(weights) - weights >= top_p * weights.sum()] = 0
    weights[weights < min_p] = 0
    return weights[np.argsort(order)] / weights.sum()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.5},
        {"top_k": 5},
        {"top_p": 0.4},
        {"min_p": 0.2},
        {"temperature": 0.7, "top_k": 20, "top_p": 0.8, "repeat_penalty": 2},
    ],
)
def test_tokens_have_their_probabilities(model, settings):
    draws = 2000
    expected = draws * probabilities(model.logits(IDS[:60])[-1], **settings)
    tokens = [
        model.generate(IDS[:60], max_tokens=1, seed=seed, **settings, **ENDLESS).tokens[0]
        for seed in range(draws)
    ]
    counts = np.bincount(tokens, minlength=len(expected))
    assert not counts[expected == 0].any()
    assert (np.abs(counts - expected) <= 4.5 * expected**0.5 + 2).all()


def test_the_model_has_settings_of_its_own(model, tmp_path):
    settings = {"do_sample": True, "temperature": 0.6, "top_k": 3, "repetition_penalty": 1.3}
    own = hr.LanguageModel(write_folder(tmp_path, CONFIGS["llama"], generation_config=settings))
    given = {"temperature": 0.6, "top_k": 3, "repeat_penalty": 1.3}
    common = {"seed": 1, "max_tokens": 30, **ENDLESS}
    assert own.generate([5], **common).tokens == model.generate([5], **common, **given).tokens


def test_an_answer_ends_at_its_end_token_or_the_context(model, tmp_path):
    tokens = model.generate([5], max_tokens=30, **ENDLESS).tokens
    config = CONFIGS["llama"] | {"eos_token_id": [95, tokens[9]]}
    ending = hr.LanguageModel(write_folder(tmp_path, config), context=20)
    answer = ending.generate([5])
    assert (answer.tokens, answer.finish_reason) == (tokens[: tokens.index(tokens[9])], "stop")
    answer = ending.generate([5], **ENDLESS)
    assert (answer.tokens, answer.finish_reason) == (tokens[:19], "length")
    assert ending.generate([5], max_tokens=0).tokens == []


def test_cancelling_or_dropping_stops_the_work(model):
    cancelled, dropped = (model.generate([i], **ENDLESS) for i in (5, 6))
    assert len(model.generate([7], max_tokens=3, **ENDLESS).tokens) == 3
    cancelled.cancel()
    del dropped
    assert len(model.generate([8], max_tokens=200, **ENDLESS).tokens) == 200
    assert (len(cancelled.tokens), cancelled.finish_reason) == (3, "stop")
    stats = model.stats()
    # The long answer has 4 of a context's 8 pages, and the others 1 each.
    assert stats["cache_bytes"] == 7 * stats["max_cache_bytes"] // (16 * 8)


def test_ctrl_c_loses_nothing(model, folder):
    answers = [model.generate(IDS[i:], seed=i, **ENDLESS) for i in range(200)]
    # A background job inherits that Ctrl-C is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        _ = answers[-1].tokens
    for i in [0, 63]:
        alone = hr.LanguageModel(folder).generate(IDS[i:], seed=i, **ENDLESS)
        assert answers[i].tokens == alone.tokens


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (IDS * 2, {}, "600 tokens.*512"),
        ([], {}, "empty"),
        ([96], {}, "no token 96"),
        ([-1], {}, "no token -1"),
        ([1.5], {}, "whole number"),
        ("text", {}, "without a tokenizer"),
        (b"text", {}, "not bytes"),
        ([{"role": "user"}], {}, "content"),
        ([5], {"max_tokens": -1}, "max_tokens is -1"),
        ([5], {"temperature": -1}, "temperature"),
        ([5], {"temperature": float("nan")}, "temperature"),
        ([5], {"top_p": 0}, "top_p"),
        ([5], {"top_k": -1}, "top_k"),
        ([5], {"min_p": 2}, "min_p"),
        ([5], {"repeat_penalty": 0}, "repeat_penalty"),
        ([5], {"stop": [""]}, "stop"),
    ],
)
def test_bad_input_is_named(model, prompt, options, message):
    with pytest.raises(hr.InputError, match=message):
        model.generate(prompt, **options)


def test_bad_options_are_named(folder):
    with pytest.raises(hr.InputError, match=r"513.*512"):
        hr.LanguageModel(folder, context=513)
    with pytest.raises(hr.InputError, match="int8"):
        hr.LanguageModel(folder, weights="q4")
    with pytest.raises(hr.InputError, match=r"300 tokens.*64"):
        hr.LanguageModel(folder, context=64).logits(IDS)
    with pytest.raises(FileNotFoundError):
        hr.LanguageModel(str(folder / "none.gguf"))
