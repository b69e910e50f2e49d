"""The header of a checkpoint, which is a safetensors file."""

import json
import struct

import pytest
from trainers import changed, linear

import headrace as hr


@pytest.fixture
def restore_edited(tmp_path):
    """Saves a checkpoint, passes its header's text through a function, and restores it."""

    def run(edit):
        trainer = hr.Trainer(linear())
        path = tmp_path / "checkpoint"
        trainer.save(path)
        content = path.read_bytes()
        end = 8 + struct.unpack_from("<Q", content)[0]
        header = edit(content[8:end].decode()).encode()
        path.write_bytes(struct.pack("<Q", len(header)) + header + content[end:])
        restored = hr.Trainer(linear())
        restored.restore(path)
        assert not changed(trainer.weights(), restored.weights())

    return run


def test_a_header_may_have_as_many_keys_as_a_huge_model_has_tensors(restore_edited):
    def add_keys(text):
        header = json.loads(text)
        header["__metadata__"] |= {f"note {i}": "" for i in range(40_000)}
        return json.dumps(header)

    restore_edited(add_keys)


def test_tensors_that_share_their_bytes_are_refused(restore_edited):
    def repeat_a_tensor(text):
        header = json.loads(text)
        return json.dumps(header | {f"copy {i}": header["w"] for i in range(100)})

    with pytest.raises(hr.InputError, match="cut off or damaged"):
        restore_edited(repeat_a_tensor)


@pytest.mark.parametrize("key", ['"shape":[', '"data_offsets":['])
def test_deep_nesting_is_refused(restore_edited, key):
    nested = "[" * 100_000 + "]" * 100_000
    with pytest.raises(hr.InputError, match="header is damaged"):
        restore_edited(lambda text: text.replace(key, f"{key}{nested},", 1))
