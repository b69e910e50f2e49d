"""The binary form of the Open Inference Protocol on FastAPI, with no checks and no batching."""

import json
import math

import numpy as np
from fastapi import FastAPI, Request, Response
from sessions import open_session

LENGTH = "inference-header-content-length"
TYPES = {"FP32": np.float32, "INT64": np.int64}

app = FastAPI()
session = open_session()
output = session.get_outputs()[0].name


async def ready() -> None:
    pass


# It runs on the event loop, which is faster than handing the work to a thread.
async def infer(request: Request) -> Response:
    body, offset = await request.body(), int(request.headers[LENGTH])
    feeds = {}
    for spec in json.loads(body[:offset])["inputs"]:
        array = np.frombuffer(body, TYPES[spec["datatype"]], math.prod(spec["shape"]), offset)
        feeds[spec["name"]] = array.reshape(spec["shape"])
        offset += array.nbytes
    (result,) = session.run([output], feeds)
    described = {"name": output, "datatype": "FP32", "shape": result.shape}
    described["parameters"] = {"binary_data_size": result.nbytes}
    head = json.dumps({"model_name": "model", "outputs": [described]}).encode()
    return Response(head + result.tobytes(), headers={LENGTH: str(len(head))})


app.get("/v2/health/ready")(ready)
app.post("/v2/models/model/infer")(infer)
