"""Deploy files of the Graph Engine API, which give a node one instance for each device."""

import json
import os
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from graph_engine import answers, engine  # noqa: F401
from placements import is_running
from support import dense_model, eventually

import headrace.dataflow as df
import headrace.dataflow.flow_func as ff

OPTION = "ge.experiment.data_flow_deploy_info_path"


def deployed(outputs, devices, **more):
    entries = [{"flow_node_list": [n], "logic_device_list": d} for n, d in devices.items()]
    Path("deploy.json").write_text(json.dumps({"batch_deploy_info": entries, **more}))
    return df.FlowGraph(outputs, {OPTION: "deploy.json"})


class Where:
    """Adds its device, its number and the count of instances to a message's first value."""

    @ff.init_wrapper()
    def init(self, params):
        self.own = [
            params.get_running_device_id(),
            params.get_running_instance_id(),
            params.get_running_instance_num(),
        ]

    @ff.proc_wrapper("i0,o0")
    def run(self, context, inputs):
        value = int(inputs[0].get_tensor().numpy().ravel()[0])
        time.sleep(0.01 * (value % 3))
        return context.set_output(0, np.array([value, *self.own]))


def where(source):
    node = df.FuncProcessPoint(py_func=Where).fnode(1, 1)
    node.set_alias("where")
    return node(source)


def rows(results):
    return [np.asarray(values[0]).tolist() for values, _ in results]


@pytest.mark.parametrize(("keeps", "devices"), [(False, [1, 2, 5]), (True, [5, 1, 2])])
def test_each_device_gets_an_instance_and_the_order_is_kept(keeps, devices):
    x = df.FlowData()
    graph = deployed([where(x)], {"where": "0:0:5:0,0:0:1~2:0"}, keep_logic_device_order=keeps)
    found = rows(answers(graph, x, *(np.array([n]) for n in range(12))))
    assert found == [[n, devices[(n + 1) % 3], (n + 1) % 3, 3] for n in range(12)]


def test_dynamic_scheduling_passes_a_busy_instance_by():
    x = df.FlowData()
    graph = deployed([where(x)], {"where": "0:0:0~1:0"}, dynamic_schedule_enable=True)
    # In turns, the first message would go to instance 1.
    assert rows(answers(graph, x, np.array([0])))[0][2] == 0
    found = rows(answers(graph, x, *(np.array([3 * n + 2]) for n in range(12))))
    assert [row[0] for row in found] == list(range(2, 36, 3))
    assert {row[2] for row in found} == {0, 1}


@pytest.mark.parametrize(
    ("policy", "instances"),
    [
        (ff.AffinityPolicy.ROW_AFFINITY, [0, 0, 0, 0, 1, 1, 1, 1]),
        (ff.AffinityPolicy.COL_AFFINITY, [0, 0, 1, 1, 0, 0, 1, 1]),
        (None, [1, 0, 1, 0, 1, 0, 1, 0]),
    ],
)
def test_a_balance_config_or_a_label_chooses_the_instance(policy, instances):
    class Scatter:
        @ff.proc_wrapper("i0,o0")
        def run(self, context, inputs):
            messages = [context.to_flow_msg(np.array([n])) for n in range(8)]
            if policy is None:
                for label, message in enumerate(messages, 1):
                    message.set_route_label(label)
                return context.set_multi_outputs(0, messages)
            config = ff.BalanceConfig(2, 4, policy)
            config.set_data_pos([divmod(n, 4) for n in range(8)])
            return context.set_multi_outputs(0, messages, config)

    x, scatter = df.FlowData(), df.FuncProcessPoint(py_func=Scatter).fnode(1, 1)
    scatter.set_alias("scatter")
    graph = deployed([where(scatter(x))], {"scatter": "0:0:0:0", "where": "0:0:0~1:0"})
    found = rows(answers(graph, x, np.array([0]), count=8))
    assert [(row[0], row[2]) for row in found] == list(enumerate(instances))


def test_instances_of_a_pyflow_function_are_processes():
    @df.pyflow
    def inverse(number):
        return [1 / number, df.get_running_instance_id(), os.getpid()]

    x, node = df.FlowData(), inverse.fnode()
    node.set_alias("inverse")
    graph = deployed([node(x)], {"inverse": "0:0:0~1:0"})
    *good, (_, code) = answers(graph, x, 1, 2, 4, 8, 0)
    assert [row[:2] for row in rows(good)] == [[1, 1], [0.5, 0], [0.25, 1], [0.125, 0]]
    workers = {int(row[2]) for row in rows(good)}
    assert code != 0 and len(workers - {os.getpid()}) == 2
    df.finalize()
    eventually(lambda: not any(map(is_running, workers)))
    df.init({})


def test_a_model_has_instances_in_the_older_form_of_the_file():
    onnx.save(dense_model(np.float32([[1, 2], [3, 4]])), "dense.onnx")
    x, node = df.FlowData(), df.GraphProcessPoint(df.Framework.ONNX, "dense.onnx").fnode(1, 1)
    node.set_alias("dense")
    entry = {"flow_node_name": "dense", "logic_device_id": "0:0:0~2"}
    Path("deploy.json").write_text(json.dumps({"deploy_info": [entry]}))
    graph = df.FlowGraph([node(x)], {OPTION: "deploy.json"})
    found = rows(answers(graph, x, *(np.float32([[n, 1]]) for n in range(9))))
    assert found == [[[n + 3, 2 * n + 4]] for n in range(9)]


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        ({"were": "0:0:0:0"}, 'node "were".*"where"'),
        ({"where": "0"}, "must be like"),
        ({"where": "0:0:3~1:0"}, "deploy.json"),
        ({"where": "0:0:0~999999:0"}, "at most"),
        ({"where": ""}, "needs a device"),
        ({}, "an entry for each node"),
    ],
)
def test_a_mistake_in_the_file_is_named(devices, message):
    x = df.FlowData()
    with pytest.raises(df.DfException, match=message):
        answers(deployed([where(x)], devices), x, np.array([0]))
