"""Threads, signals, forks and exit. Each test has a process of its own."""

import importlib.util
import textwrap

import pytest

HELPERS = """
def chain(layers, width=256):
    graph = hr.Graph()
    x = graph.input("x", np.float32, ["n", width])
    w = graph.constant(np.eye(width, dtype=np.float32))
    for _ in range(layers):
        x = x @ w
    graph.output(x)
    return hr.Model(graph)

def ones(rows):
    return [np.ones((rows, 256), np.float32)]

def single(function, **options):
    return hr.FlowGraph([hr.FlowNode(function, **options)(hr.FlowData())], queue_depth=1)

def tasks(kind):
    found = [f"/proc/self/task/{task}" for task in os.listdir("/proc/self/task")]
    return [task for task in found if open(f"{task}/comm").read().startswith(f"headrace-{kind}")]

def settled():
    time.sleep(0.3)
"""


@pytest.fixture
def run(python):
    return lambda script, **environment: python(HELPERS + textwrap.dedent(script), **environment)


def test_all_models_share_one_pool(run):
    script = """
        models = [chain(2) for _ in range(5)]
        assert all(model.run(ones(500))[0].min() == 1 for model in models)
        settled()
        print(len(tasks("pool")))
    """
    assert run(script, HEADRACE_THREADS="3") == "2"
    assert (
        run(
            "        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})" + script,
            HEADRACE_THREADS="",
        )
        == "0"
    )


@pytest.mark.parametrize("name", ["HEADRACE_THREADS", "HEADRACE_ISA"])
def test_a_wrong_setting_is_named(run, name):
    script = """
        try:
            chain(1)
        except hr.Error as error:
            print(error)
    """
    assert run(script, **{name: "lots"}).startswith(f'{name} is "lots"; set it to')


def test_idle_threads_sleep_and_never_wake(run):
    run("""
        def activity():
            lines = [line for task in tasks("") for line in open(f"{task}/status")]
            return [line for line in lines if line.startswith(("State", "voluntary"))]

        with single(chain(2), batch=hr.Batch(4, timeout_ms=1)) as flow:
            list(flow.map(ones(300) * 20))
            settled()
            before = activity()
            settled()
            assert before and before == activity() and not any("running" in line for line in before)
    """)


def test_no_thread_outlives_its_flow(run):
    run("""
        with single(abs, replicas=3) as flow:
            flow.feed(1)
            settled()
            assert tasks("flow")
        single(abs).feed(1)
        drained = single(abs)
        drained.feed(1), drained.close(), list(drained)
        settled()
        assert not tasks("flow")
    """)


def test_a_forked_child_gets_results_or_an_error_and_exits(run):
    run("""
        import warnings
        warnings.simplefilter("ignore")
        model = chain(3)
        with single(model) as flow:
            list(flow.map(ones(300)))
            if os.fork() == 0:
                assert model.run(ones(301))[0].min() == 1
                assert next(single(model).map(ones(5))).values[0].min() == 1
                try:
                    flow.feed(1)
                except hr.Error as error:
                    sys.exit(7 if "parent process" in str(error) else 1)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
            assert next(flow.map(ones(1))).values[0].min() == 1
    """)


@pytest.mark.parametrize(
    "call",
    [
        "flow.fetch()",
        "[flow.feed(n) for n in range(9)]",
        "list(flow.map(range(9)))",
        "model.run(ones(20000))",
    ],
)
def test_ctrl_c_interrupts_and_other_threads_run_meanwhile(run, call):
    # The signal comes from a Python thread, so it only comes if the call lets go of the GIL.
    run(f"""
        release, model = threading.Event(), chain(5000)
        with single(lambda _: release.wait()) as flow:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                {call}
                sys.exit("not interrupted")
            except KeyboardInterrupt:
                release.set()
        assert model.run(ones(1))[0].min() == 1
    """)


@pytest.mark.parametrize(
    ("busy", "warning"),
    [
        ("time.sleep(0.3)", None),
        ("time.sleep(1000)", "1 message unfinished"),
        ("while True: sum(range(99))", "1 message unfinished"),
        ("while True: model.run(ones(99))", "1 message unfinished"),
    ],
)
@pytest.mark.parametrize("ending", ["del flow", "pass"])
def test_a_clean_end_while_a_function_is_busy(run, busy, warning, ending):
    script = f"""
        entered, model = threading.Event(), chain(3)
        def work(_):
            entered.set()
            {busy}
        flow = single(work)
        flow.feed(1)
        entered.wait()
        {ending}
    """
    run(script, warning=warning)


def test_a_clean_end_while_daemon_threads_wait_or_run(run):
    run("""
        flow, model = single(abs), chain(3)
        def work():
            while True:
                model.run(ones(9))
        for target in (flow.fetch, work):
            threading.Thread(target=target, daemon=True).start()
        settled()
    """)


def test_a_child_that_is_forked_while_other_threads_compile_and_run(run):
    run("""
        import warnings
        warnings.simplefilter("ignore")
        graph = hr.Graph()
        x, count = graph.input("x", np.float32, ["n", 256]), graph.variable("count", np.float32(0))
        graph.assign(count, count + 1)
        for _ in range(200):
            x = graph.op("Softmax", x) * 256
        graph.output(x)
        model, has_ended = hr.Model(graph), threading.Event()

        def serve(rows):
            while not has_ended.is_set():
                model.run(ones(next(rows)))

        import itertools
        for rows in [itertools.repeat(50), itertools.cycle(range(200))]:
            threading.Thread(target=serve, args=[rows], daemon=True).start()
        for rows in range(300, 315):
            time.sleep(0.01)
            if os.fork() == 0:
                signal.alarm(20)
                is_right = np.allclose(model.run(ones(rows))[0], 1)
                model.unload()
                os._exit(7 if is_right else 1)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        has_ended.set()
    """)


@pytest.mark.parametrize(
    ("dtype", "side"), [("float32", 2000), ("float64", 200)], ids=["a kernel", "the reference"]
)
def test_ctrl_c_interrupts_one_step_that_would_take_many_minutes(run, dtype, side):
    run(f"""
        graph = hr.Graph()
        x = graph.input("x", np.{dtype}, [1, 1, "height", "width"])
        w = np.ones((64, 1, 999, 999), np.{dtype})
        graph.output(graph.op("Conv", x, w, pads=[499] * 4, strides=[2, 2]))
        model = hr.Model(graph)
        model.compile({{"x": [1, 1, {side}, {side}]}})
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            model.run([np.ones((1, 1, {side}, {side}), np.{dtype})])
            sys.exit("it was not interrupted")
        except KeyboardInterrupt:
            assert model.run([np.ones((1, 1, 1, 2), np.{dtype})])[0].min() == 2
    """)


@pytest.mark.parametrize("peer", ["onnxruntime", "torch"])
def test_beside_another_engine_whose_symbols_are_global(python, peer):
    if importlib.util.find_spec(peer) is None:
        pytest.skip(f"{peer} is not installed")
    python(f"""
        sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
        import {peer}
        graph, w = hr.Graph(), np.arange(4096, dtype=np.float32).reshape(64, 64) % 7
        graph.output(graph.input("x", np.float32, [64, 64]) @ w)
        graph.save("model.onnx")
        if "{peer}" == "torch":
            theirs = lambda x: (torch.tensor(x) @ torch.tensor(w) % 5).numpy()
        else:
            session = onnxruntime.InferenceSession("model.onnx")
            theirs = lambda x: session.run(None, {{"x": x}})[0] % 5
        both = hr.FlowNode(hr.Model("model.onnx"))(hr.FlowNode(theirs)(hr.FlowData()))
        with hr.FlowGraph([both]) as flow:
            assert all((each.values[0] == w @ w % 5 @ w).all() for each in flow.map([w] * 50))
    """)


@pytest.mark.parametrize(
    "use",
    [
        "hr.Model('cast.onnx').outputs[0].dtype",
        "hr.Model('cast.onnx').run([np.ones(2, np.float32)])[0].dtype",
        "graph.op('Cast', x, to=16).dtype",
        "graph.input('y', 'bfloat16', [2]).dtype",
    ],
)
def test_ml_dtypes_is_imported_at_the_first_use_of_its_types(python, use):
    printed = python(f"""
        first = hr.Graph()
        first.output(first.op("Relu", first.input("x", np.float32, [2])))
        hr.Model(first).run([[1, 2]])
        print("ml_dtypes" in sys.modules)
        graph = hr.Graph()
        x = graph.input("x", np.float32, [2])
        graph.output(graph.op("Cast", x, to=16))
        graph.save("cast.onnx")
        print({use})
    """)
    assert printed.split() == ["False", "bfloat16"]
