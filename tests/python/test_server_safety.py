"""What the server refuses, and how it behaves when clients do not."""

import contextlib
import gzip
import os
import resource
import select
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import openai
import pytest
from servers import (
    Command,
    Gate,
    Triton,
    address_of,
    body_of,
    call,
    connect,
    counter,
    dense,
    dense_graph,
    identity,
    infer,
    metric,
    pipeline,
    request_bytes,
    response_on,
    serve,
    start_inference,
    tensor,
)
from support import eventually, normal
from tritonclient.utils import InferenceServerException

import headrace as hr

X = normal(1, 4)
INFER = "/v2/models/dense/infer"
GOOD = request_bytes(INFER, body_of(tensor(X)))
GRPC_INFER = "/inference.GRPCInferenceService/ModelInfer"


@pytest.fixture(scope="module")
def server():
    with serve(
        {"dense": dense()}, max_request_bytes=1 << 20, allowed_hosts=["Proxy.test"]
    ) as server:
        yield server


def is_closed(connection):
    with contextlib.suppress(ConnectionResetError):
        while connection.recv(1 << 20):
            pass
    return True


def test_it_listens_on_loopback_and_needs_a_key_for_more(monkeypatch):
    monkeypatch.delenv("HEADRACE_API_KEY", raising=False)
    with hr.serve({"dense": dense()}, port=0) as server:
        assert address_of(server)[0] == "127.0.0.1" and server.grpc_address is None
    for host in ["0.0.0.0", "::"]:
        with pytest.raises(hr.InputError, match="needs an API key"):
            serve({"dense": dense()}, host=host)
    with pytest.raises(hr.InputError, match="the API key must be"):
        serve({"dense": dense()}, api_key="")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "LOCALHOST:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "proxy.test", "Origin": "https://proxy.test"}, 200),
        ({"Host": "localhost:1", "Origin": "http://127.0.0.1:1"}, 200),
        ({"Host": "other.test"}, 403),
        ({"Host": "localhost.other.test"}, 403),
        ({"Host": "127.0.0.1.other.test:1"}, 403),
        ({"Host": "0.0.0.0:1"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_foreign_sites_are_refused(server, headers, status):
    answer = infer(server, "dense", tensor(X), headers=headers)
    assert answer.status == status and answer.getheader("Access-Control-Allow-Origin") is None


def test_and_so_they_are_over_grpc(server):
    options = [("grpc.default_authority", "other.test")]
    with grpc.insecure_channel(server.grpc_address, options) as channel:
        with pytest.raises(grpc.RpcError) as caught:
            channel.unary_unary(GRPC_INFER)(b"")
        assert caught.value.code() == grpc.StatusCode.PERMISSION_DENIED


def test_a_key_guards_all_but_health(capfd):
    bearer = {"authorization": "Bearer sesame"}
    with serve({"dense": dense()}, api_key="sesame") as server:
        for path in [
            "/",
            "/status",
            "/metrics",
            "/v2",
            "/v2/models/dens",
            "/v1/models",
            "/nothing",
        ]:
            for given in ["", "Bearer sesam", "Bearer sesame!", "Basic sesame", "sesame"]:
                answer = call(server, path, headers={"Authorization": given} if given else {})
                assert answer.status == 401 and b'"dense' not in answer.content
        for triton in [Triton(server, "http"), Triton(server, "grpc")]:
            assert triton.client.is_server_live() and triton.client.is_server_ready()
            assert triton.infer("dense", X, headers=dict(bearer)).as_numpy("y").shape == (1, 3)
            with pytest.raises(InferenceServerException, match="needs its API key"):
                triton.infer("dense", X)
        assert (
            list(openai.OpenAI(base_url=f"{server.url}/v1", api_key="sesame").models.list()) == []
        )
        with pytest.raises(openai.AuthenticationError):
            openai.OpenAI(base_url=f"{server.url}/v1", api_key="other").models.list()
    assert "sesam" not in capfd.readouterr().err


def test_a_name_is_never_a_path(tmp_path):
    dense_graph().save(tmp_path / "secret.onnx")
    with serve({"dense": dense()}) as server:
        for name in [f"{tmp_path}/secret.onnx", "../dense", "%2e%2e%2fsecret", "dense%00", "%"]:
            assert infer(server, name, tensor(X)).status == 404
        assert call(server, "/v2/repository/models/secret/load", {}).status == 501


@pytest.mark.parametrize("place", ["thread", "process"])
def test_an_error_shows_no_path_and_no_traceback(tmp_path, capfd, place):
    secret = str(tmp_path / "very secret")

    def fail(how):
        if how == "open":
            os.stat("secret.txt")  # noqa: PTH116
        if how == "value":
            raise ValueError(f"1/2 can't be ({secret!r}) or {secret}: no\nTraceback: secret")
        return hr.Model(secret)

    with serve({"flow": pipeline(fail, place=place)}) as server:
        hows = ["open", "value", "model"]
        answers = [infer(server, "flow", tensor([how])) for how in hows]
    assert [answer.status for answer in answers] == [500, 400, 500]
    assert answers[1].json["error"].endswith("ValueError: 1/2 can't be (<path>) or <path>: no")
    assert not any(b"secret" in answer.content or b"tmp" in answer.content for answer in answers)
    lines = capfd.readouterr().err.splitlines()
    assert len(lines) == 3 and all("secret" in line and "/flow/infer" in line for line in lines)
    assert place == "process" or f", at {__file__}:" in lines[0]


def test_a_large_request_is_refused_before_its_body(server):
    head = request_bytes(INFER).replace(b"Length: 0", b"Length: 1048577")
    for expectation in [b"", b"Expect: 100-continue\r\n"]:
        with connect(server, head.replace(b"Host", expectation + b"Host")) as connection:
            assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 413"
            assert "more than 1048576 bytes" in response_on(connection).json["error"]


def test_a_client_that_sends_it_all_the_same_hears_why(server):
    spaces = b" " * (20 << 20)
    bomb = {"Content-Encoding": "gzip"}
    for body, headers in [(spaces, {}), (iter([spaces]), {}), (gzip.compress(spaces), bomb)]:
        assert call(server, INFER, body, headers).status == 413
    large = np.zeros((1 << 20, 4), np.float32)
    for options in [{}, {"compression_algorithm": "gzip"}]:
        triton = Triton(server, "grpc")
        with pytest.raises(InferenceServerException, match="more than 1048576 bytes") as caught:
            triton.infer("dense", large, **options)
        assert caught.value.status().endswith("RESOURCE_EXHAUSTED")
        assert triton.infer("dense", X).as_numpy("y").shape == (1, 3)
    eventually(lambda: metric(server, "held_bytes") == 0)


def test_what_would_grow_in_memory_is_refused(server):
    assert infer(server, "dense", tensor(np.zeros((50000, 4), int))).status == 413
    assert infer(server, "dense", tensor([""] * 4097)).status == 413
    assert infer(server, "dense", parameters=dict.fromkeys(map(str, range(1025)))).status == 413
    assert infer(server, "dense", *[{}] * 1025).status == 413


def test_requests_together_hold_a_bounded_memory():
    head = request_bytes(INFER).replace(b"Length: 0", b"Length: 67108864")
    with serve({"dense": dense()}) as server, contextlib.ExitStack() as stack:
        for count in range(1, 8):
            stack.enter_context(connect(server, head + bytes(60 << 20)))
            eventually(lambda count=count: metric(server, "held_bytes") >= count * 60 << 20)
        assert response_on(stack.enter_context(connect(server, head))).status == 429
        assert infer(server, "dense", tensor(X)).status == 200


def zeros():
    graph = hr.Graph()
    graph.output(graph.op("ConstantOfShape", graph.input("x", np.int64, [1])))
    return hr.Model(graph)


def test_and_so_do_answers_that_nobody_reads():
    body = body_of(tensor([25 << 20]), parameters={"binary_data_output": True})
    with serve({"zeros": zeros()}) as server, contextlib.ExitStack() as stack:
        statuses = []
        for count in range(1, 6):
            client = stack.enter_context(
                connect(server, request_bytes("/v2/models/zeros/infer", body))
            )
            statuses.append(int(client.recv(12, socket.MSG_PEEK)[9:]))
            eventually(lambda count=count: metric(server, "held_bytes") < (100 * count + 1) << 20)
        assert statuses == [200] * 4 + [429]
        assert infer(server, "zeros", tensor([2])).status == 200
        assert infer(server, "zeros", tensor([20 << 20])).status == 413


def test_a_pipelines_results_are_refused_as_they_grow():
    calls, block = [], np.zeros(8 << 20, np.uint8)
    block.flags.writeable = False

    def endless(text):
        while True:
            yield text

    flows = {"endless": pipeline(endless), "large": pipeline(lambda x: calls.append(x) or block)}
    with serve(flows) as server:
        assert "more than 16384 parts" in infer(server, "endless", tensor("a")).json["error"]
        assert infer(server, "large", tensor(["a"] * 1000)).status == 413
    assert len(calls) < 100


def test_a_function_cannot_close_its_own_server():
    with serve({"flow": pipeline(lambda _: server.close())}) as server:
        assert "from another thread" in infer(server, "flow", tensor("a")).json["error"]


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01 hello\r\n\r\n", 400),
        (b"GET /v2 HTTP/1.1\r\n\r\n", 400),
        (request_bytes("/v2", method="GET", headers="Host: other.test\r\n"), 403),
        (request_bytes("/v2", method="GET", headers=f"A: {'a' * 20000}\r\n"), 431),
        (b"GET /v2 HTTP/1.1\r\n" + b"A: a\r\n" * 10**4, 431),
        (request_bytes(INFER, headers="Content-Length: 5\r\n"), 400),
        (request_bytes(INFER, headers="Transfer-Encoding: chunked\r\n"), 400),
        (request_bytes(INFER, headers="Transfer-Encoding: gzip\r\n"), 501),
        (request_bytes(INFER, b"{}", headers="Content-Encoding: br\r\n"), 415),
        (request_bytes(INFER, b"{}", headers="Content-Encoding: gzip\r\n"), 400),
        (request_bytes(INFER, method="GET"), 405),
        (request_bytes("/v3"), 404),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_bad_http_is_answered(server, sent, status):
    with connect(server, sent) as connection:
        answer = response_on(connection)
    assert answer.status == status and answer.json["error"]
    assert answer.getheader("Allow") == ("POST" if status == 405 else None)


def test_bad_grpc_is_answered(server):
    with grpc.insecure_channel(server.grpc_address) as channel:
        for path, messages, code in [
            (GRPC_INFER, [b"\xff"], "INVALID_ARGUMENT"),
            (GRPC_INFER, [], "INVALID_ARGUMENT"),
            ("/other.Service/Method", [b""], "UNIMPLEMENTED"),
        ]:
            with pytest.raises(grpc.RpcError) as caught:
                channel.stream_unary(path)(iter(messages), timeout=30)
            assert caught.value.code().name == code
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"


def test_a_connection_keeps_its_order_through_refusals_and_fragments(server):
    requests = [GOOD, request_bytes("/nothing", b"GET / HTTP/1.1\r\n\r\n"), GOOD + b"\r\n"]
    requests += [
        request_bytes("/v2", method="HEAD"),
        GOOD.replace(b"Host", b"Connection: close\r\nHost"),
    ]
    sent = b"".join(requests)
    for step in [len(sent), 1]:
        with connect(server) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for start in range(0, len(sent), step):
                connection.sendall(sent[start : start + step])
            answers = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
        assert [answer[:3] for answer in answers] == [b"200", b"404", b"200", b"200", b"200"]
        assert answers[3].endswith(b"\r\n\r\n")


def test_a_full_queue_refuses_and_health_still_answers():
    gate = Gate()
    with serve({"gate": gate.flow, "dense": dense()}, max_queue=40) as server:
        waiting = [start_inference(server, "gate", tensor([f"wait {i}"])) for i in range(40)]
        eventually(lambda: metric(server, "open_requests") == 40)
        refused = infer(server, "gate", tensor(["a"]))
        assert (refused.status, refused.getheader("Retry-After")) == (429, "1")
        triton = Triton(server, "grpc")
        with pytest.raises(InferenceServerException, match="40 open requests"):
            triton.infer("gate", np.array([b"a"], object))
        assert triton.client.is_server_ready() and call(server, "/health").status == 200
        assert infer(server, "dense", tensor(X)).status == 200
        gate.opened.set()
        for i, connection in enumerate(waiting):
            with connection:
                assert response_on(connection).json["outputs"][0]["data"] == [f"WAIT {i}"]


def test_idle_connections_cannot_lock_others_out(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    dense_graph().save(tmp_path / "dense.onnx")
    with (
        Command(tmp_path, "dense.onnx", preexec_fn=limit_files) as server,
        contextlib.ExitStack() as stack,
    ):
        idle = [stack.enter_context(connect(server)) for _ in range(150)]
        assert call(server, "/v2/health/live").status == 200
        assert infer(server, "dense", tensor(X)).status == 200
        assert response_on(idle[0]).status == 429


@pytest.mark.parametrize("cut", [10, len(GOOD) - 20])
def test_a_client_that_trickles_times_out(cut):
    with serve({"dense": dense()}, client_timeout=0.2) as server:
        with connect(server, GOOD[:cut]) as connection:
            for byte in GOOD[cut:-1]:
                if not select.select([connection], [], [], 0.1)[0]:
                    connection.send(bytes([byte]))
            assert response_on(connection).status == 408
        assert metric(server, "open_requests") == 0


def test_silent_clients_and_those_that_do_not_read_are_dropped():
    with serve({"zeros": zeros()}, client_timeout=0.2) as server:
        host, port = server.grpc_address.split(":")
        with (
            connect(server) as silent,
            socket.create_connection((host, port), 30) as silent_grpc,
            start_inference(server, "zeros", tensor([10**7])),
        ):
            assert is_closed(silent) and is_closed(silent_grpc)
            eventually(lambda: metric(server, "requests_total", code="200") == 1)
            eventually(lambda: metric(server, "held_bytes") == 0)


def test_a_long_request_is_no_slow_client():
    gate = Gate()
    with serve({"gate": gate.flow}, client_timeout=0.5) as server, ThreadPoolExecutor(2) as threads:
        given = np.array([b"wait"], object)
        answers = threads.map(lambda x: Triton(server, x).infer("gate", given), ["http", "grpc"])
        time.sleep(1.2)
        gate.opened.set()
        assert [answer.as_numpy("answer") for answer in answers] == [b"WAIT"] * 2


def test_a_client_that_leaves_has_its_work_cancelled():
    gate = Gate()
    with serve({"gate": gate.flow, "count": counter()}) as server:
        triton = Triton(server, "grpc")
        with start_inference(server, "gate", tensor(["wait"])) as staying:
            eventually(lambda: gate.seen)
            inputs = triton.inputs(x=np.array([b"b"], object))
            cancelled = triton.client.async_infer("gate", inputs, lambda **_: None)
            with contextlib.ExitStack() as leaving:
                leaving.enter_context(start_inference(server, "gate", tensor(["a"] * 100)))
                for _ in range(12):
                    leaving.enter_context(start_inference(server, "count", tensor([2**62])))
                eventually(lambda: metric(server, "open_requests") == 15)
            cancelled.cancel()
            eventually(lambda: metric(server, "requests_total", code="499") == 14)
            gate.opened.set()
            assert response_on(staying).status == 200
        assert infer(server, "count", tensor([3])).json["outputs"][0]["data"] == [3]
    assert gate.seen == ["wait"]


def test_leaving_the_block_answers_what_was_accepted():
    gate = Gate()
    server = serve({"gate": gate.flow})
    triton = Triton(server, "grpc")
    body = body_of(tensor(["late"]))
    with ThreadPoolExecutor(2) as threads, connect(server):
        over_grpc = threads.submit(triton.infer, "gate", np.array([b"wait"], object))
        waiting = start_inference(server, "gate", tensor(["wait"]))
        sending = connect(server, request_bytes("/v2/models/gate/infer", body)[:-1])
        eventually(lambda: metric(server, "open_requests") == 3)
        closing = threads.submit(server.__exit__, None, None, None)
        eventually(lambda: call(server, "/v2/health/ready").status == 503)
        assert triton.client.is_server_live() and not triton.client.is_server_ready()
        assert infer(server, "gate", tensor(["a"])).status == 503
        sending.sendall(body[-1:])
        gate.opened.set()
        closing.result(30)
    with waiting, sending:
        assert [response_on(x).json["outputs"][0]["data"] for x in (waiting, sending)] == [
            ["WAIT"],
            ["LATE"],
        ]
    assert over_grpc.result().as_numpy("answer") == b"WAIT"
    with pytest.raises(ConnectionRefusedError):
        connect(server)
    server.close()
    assert gate.flow.submit("still open").result()[0].values == ["STILL OPEN"]


def test_a_stop_waits_until_a_large_answer_is_read():
    x = normal(2000, 2000)
    server = serve({"same": identity(np.float32)})
    given = {"name": "x", "datatype": "FP32", "shape": x.shape}
    given["parameters"] = {"binary_data_size": x.nbytes}
    head = body_of(given, parameters={"binary_data_output": True})
    headers = f"Inference-Header-Content-Length: {len(head)}\r\n"
    sent = request_bytes("/v2/models/same/infer", head + x.tobytes(), headers=headers)
    with connect(server, sent) as connection, ThreadPoolExecutor(1) as thread:
        connection.recv(1, socket.MSG_PEEK)
        closing = thread.submit(server.close)
        time.sleep(0.1)
        assert not closing.done()
        assert response_on(connection).content.endswith(x.tobytes())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_answers_what_was_accepted(tmp_path, number):
    (tmp_path / "stages.py").write_text(
        "import pathlib, time\n"
        "def hold(text):\n"
        "    while not pathlib.Path('go').exists():\n"
        "        time.sleep(0.01)\n"
        "    return text\n"
    )
    (tmp_path / "slow.json").write_text(
        '{"version": 1, "inputs": ["x"], "outputs": ["y"],'
        ' "nodes": [{"name": "y", "python": "stages.py:hold", "inputs": ["x"]}]}'
    )
    with Command(tmp_path, "slow.json") as server:
        waiting = [start_inference(server, "slow", tensor([str(i)])) for i in range(20)]
        eventually(lambda: metric(server, "open_requests") == 20)
        server.process.send_signal(number)
        eventually(lambda: call(server, "/health").status == 503)
        (tmp_path / "go").touch()
        for i, connection in enumerate(waiting):
            with connection:
                assert response_on(connection).json["outputs"][0]["data"] == [str(i)]
        assert server.process.wait(30) == 0


def test_a_log_that_nobody_reads_stops_nothing(tmp_path):
    dense_graph().save(tmp_path / "dense.onnx")
    with Command(tmp_path, "dense.onnx", stderr=subprocess.PIPE) as server:
        for _ in range(300):
            assert call(server, "/" + "a" * 900).status == 404
        assert infer(server, "dense", tensor(X)).status == 200


SERVING = """
    import urllib.request
    graph = hr.Graph()
    graph.output(-graph.input("x", np.float32, ["n"]))
    body = '{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [2]}]}'
    flow = hr.FlowGraph([hr.FlowNode(abs)(hr.FlowData("x"))])
    server = hr.serve({"m": hr.Model(graph), "flow": flow}, port=0)
    def ask(name):
        url = f"{server.url}/v2/models/{name}/infer"
        return urllib.request.urlopen(url, body.encode()).read().decode()
"""


def test_a_request_to_a_model_touches_no_python(python):
    # A function of a PyDLL keeps the GIL while it runs.
    script = """
    import ctypes, shlex
    arguments = f"'{server.url}/v2/models/m/infer', {body.encode()!r}, 20"
    client = f"import urllib.request; print(urllib.request.urlopen({arguments}).read())"
    ctypes.PyDLL(None).system(shlex.join([sys.executable, "-c", client]).encode())
    """
    assert '"data":[-2]' in python(SERVING + script)


def test_the_library_is_loaded_only_to_serve(python):
    check = "\n    print('libheadrace_serve' in open('/proc/self/maps').read())\n"
    assert python(check + SERVING + check).split() == ["False", "True"]


def test_a_fork_and_the_exit_need_no_close(python):
    script = """
    if os.fork() == 0:
        sys.exit()
    assert os.wait()[1] == 0
    print(ask("m"), ask("flow"))
    """
    assert python(SERVING + script).count('"data"') == 2


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_waiting_ends_at_a_signal(python, name):
    script = f"""
    threading.Timer(0.3, os.kill, [os.getpid(), signal.{name}]).start()
    server.wait()
    try:
        ask("m")
    except OSError as error:
        print(error)
    """
    assert "refused" in python(SERVING + script)


def test_ctrl_c_cancels_a_close_that_waits(python):
    script = """
    import socket
    release = threading.Event()
    entered = threading.Event()
    def hold(x):
        entered.set()
        release.wait()
    server = hr.serve({"m": hr.FlowGraph([hr.FlowNode(hold)(hr.FlowData("x"))])}, port=0)
    client = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])))
    head = f"POST /v2/models/m/infer HTTP/1.0\\r\\nContent-Length: {len(body)}\\r\\n\\r\\n"
    client.sendall((head + body).encode())
    entered.wait()
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        server.close()
    except KeyboardInterrupt:
        print(client.recv(12).decode())
    release.set()
    """
    assert python(SERVING + script, warning="the server was stopped") == "HTTP/1.1 503"
