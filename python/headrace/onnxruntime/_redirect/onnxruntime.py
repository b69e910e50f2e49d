"""On the path of the processes that a program under `python -m headrace.onnxruntime` starts."""

from headrace.onnxruntime import install

install()
