"""ONNX Runtime, as both peers run it."""

import os
from typing import Any

import onnxruntime


def open_session() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["PEER_THREADS"])
    options.add_session_config_entry("session.intra_op.allow_spinning", os.environ["PEER_SPINS"])
    return onnxruntime.InferenceSession(os.environ["PEER_MODEL"], options)
