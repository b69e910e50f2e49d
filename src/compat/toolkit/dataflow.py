"""Makes `dataflow` a name of `headrace.dataflow`. Only set_env.sh puts this on Python's path."""

import sys

import headrace.dataflow as package

# Imported again under another name, a module would have classes of its own.
sys.modules.update(
    {
        "dataflow": package,
        "dataflow.dataflow": package,
        "dataflow.data_type": package.data_type,
        "dataflow.flow_func": package.flow_func,
        "dataflow.flow_func.flow_func": package.flow_func,
        "dataflow.utils": package.utils,
    }
)
