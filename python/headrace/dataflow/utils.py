"""Helps to deploy a graph."""

import json
import os
from pathlib import Path

from headrace.dataflow._graph import FlowGraph
from headrace.dataflow._wiring import FlowNode

__all__ = ["generate_deploy_template"]


def generate_deploy_template(graph: FlowGraph, file_path: str | os.PathLike[str]) -> None:
    """Writes a deploy file that gives each node one instance, to be edited."""
    entries = [
        {"flow_node_list": [node.name], "logic_device_list": "0:0:0:0"}
        for node in graph._operators
        if isinstance(node, FlowNode)
    ]
    Path(file_path).write_text(json.dumps({"batch_deploy_info": entries}, indent=4))
