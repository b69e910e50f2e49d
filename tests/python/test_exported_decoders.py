"""An ONNX decoder's past and present become the cache."""

import numpy as np
import onnx
import onnxruntime
import pytest
from exported_decoders import CountingExport, GenaiExport, LongRopeExport, OptimumExport
from language_models import CONFIGS, IDS, LOGITS, ROWS, SHORT, write_folder
from support import assert_close, node

import headrace as hr

LLAMA = CONFIGS["llama"]
each_form = pytest.mark.parametrize("form", [GenaiExport, OptimumExport, CountingExport])


def onnxruntime_logits(path, ids=IDS):
    session = onnxruntime.InferenceSession(path)
    feed = {
        "input_ids": np.array([ids]),
        "attention_mask": np.ones((1, len(ids)), np.int64),
        "position_ids": np.arange(len(ids))[None],
    }
    for past in session.get_inputs():
        if past.name.startswith("past"):
            feed[past.name] = np.zeros((1, past.shape[1], 0, past.shape[3]), np.float32)
    return session.run(["logits"], {x.name: feed[x.name] for x in session.get_inputs()})[0][0]


@each_form
@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_the_logits_are_those_of_transformers(form, name, tmp_path):
    config = CONFIGS[name]
    logits = hr.LanguageModel(form(config).write(tmp_path)).logits(IDS)
    assert_close(logits[ROWS], np.load(LOGITS)[name])
    # ONNX Runtime rotates only heads of a multiple of 16.
    if name == "llama":
        assert_close(logits, onnxruntime_logits(tmp_path / "model.onnx"))


@each_form
def test_answers_in_a_batch_are_those_of_the_folder(form, tmp_path):
    prompts = [IDS[:70], IDS[5:9], IDS[:90]]

    def answers(folder):
        model = hr.LanguageModel(folder)
        started = [model.generate(ids, max_tokens=20, ignore_eos=True) for ids in prompts]
        return [answer.tokens for answer in started]

    assert answers(form(LLAMA).write(tmp_path)) == answers(write_folder(tmp_path / "own", LLAMA))


@each_form
def test_its_weights_can_be_quantised(form, tmp_path):
    logits = hr.LanguageModel(form(LLAMA).write(tmp_path), weights="int8").logits(IDS)[ROWS]
    expected = np.load(LOGITS)["llama"]
    assert 1e-3 < np.linalg.norm(logits - expected) / np.linalg.norm(expected) < 0.06


def test_long_rope_follows_the_length_of_each_sequence(tmp_path):
    model = hr.LanguageModel(LongRopeExport(LLAMA).write(tmp_path))
    for ids in [IDS[:SHORT], IDS[: SHORT + 1], IDS]:
        assert_close(model.logits(ids), onnxruntime_logits(tmp_path / "model.onnx", ids))

    prompts = [IDS[: SHORT - 3], IDS[:100], IDS[:5]]
    answers = [model.generate(ids, max_tokens=8, ignore_eos=True) for ids in prompts]
    for prompt, answer in zip(prompts, answers, strict=True):
        for i, token in enumerate(answer.tokens):
            logits = onnxruntime_logits(tmp_path / "model.onnx", prompt + answer.tokens[:i])
            assert token == logits[-1].argmax()


def test_attention_that_is_not_known_is_refused(tmp_path):
    model = OptimumExport(LLAMA).write(tmp_path) / "model.onnx"
    changed = onnx.load(model)
    next(x for x in changed.graph.node if x.op_type == "Softmax").op_type = "Hardmax"
    onnx.save(changed, model)
    with pytest.raises(hr.ModelError, match="attention of 1 of its 2 layers"):
        hr.LanguageModel(tmp_path)


def test_a_mask_that_serves_more_than_attention_is_refused(tmp_path):
    model = GenaiExport(LLAMA).write(tmp_path) / "model.onnx"
    changed = onnx.load(model)
    changed.graph.node[0].input[1] = "masked"
    changed.graph.node.insert(0, node("Mul", ["input_ids", "attention_mask"], ["masked"]))
    onnx.save(changed, model)
    with pytest.raises(hr.ModelError, match=r"attention_mask.* for more than attention"):
        hr.LanguageModel(tmp_path)
