"""The compile cache, with real processes and real kills."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from support import assert_close, dense_model, normal, same

import headrace as hr

W, LARGE = normal(128, 128), normal(1100, 1001)  # The second is large enough to be mapped.
HIT, MISS = (0, 1), (1, 0)

# Opens model.onnx, checks its answer against weights.npy, and prints its counts.
RUN = """
import sys
import numpy as np, headrace as hr
weights = np.load("weights.npy")
model = hr.Model("model.onnx", cache_dir="cache", key="net")
for rows in map(int, sys.argv[1:]):
    x = np.ones((rows, len(weights)), np.float32)
    np.testing.assert_allclose(model.run([x])[0], x @ weights, atol=1e-2)
print(model.stats()["compiles"], model.stats()["cache_hits"])
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(W)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def save(weights, path="model.onnx", **options):
    onnx.save(dense_model(weights), path, **options)
    np.save("weights.npy", weights)


def counts(source="model.onnx", weights=W, rows=2, **options):
    model = hr.Model(source, **{"cache_dir": "cache", "key": "net", **options})
    assert_close(model.run([x := normal(rows, len(weights))])[0], x @ weights)
    return model.stats()["compiles"], model.stats()["cache_hits"]


def start(*rows, prelude="", **environment):
    return subprocess.Popen(
        [sys.executable, "-c", prelude + RUN, *map(str, rows)],
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Its counts and its log."""
    out, log = process.communicate()
    assert process.returncode == 0, log
    return tuple(map(int, out.split())), log


def why_missed(*rows, **environment):
    (compiles, _), log = finish(start(*rows or [2], HEADRACE_LOG="info", **environment))
    assert compiles == 1
    return re.search(r"cache miss for .*\]: (.*)", log)[1]


def files(folder):
    return {str(p.relative_to(folder)): p.stat().st_size for p in folder.rglob("*") if p.is_file()}


def test_the_layout_and_a_hit_in_another_process(cache):
    assert [finish(start(2, 3)) for _ in range(2)] == [((2, 0), ""), ((0, 2), "")]
    entries = json.loads((cache / "net.idx").read_text())["cache_file_list"]
    names = [entry["cache_file_name"] for entry in entries]
    assert [entry["graph_key"] for entry in entries] == ["net", "net"]
    assert all(re.fullmatch(r"net_\d{14}\.om", name) for name in names)
    (weight,) = set(files(cache)) - {*names, "net.idx"}
    assert weight.startswith("weight/")


def test_weights_are_stored_once_and_mapped(cache):
    counts(), counts(rows=5, key="other")
    (weight,) = (cache / "weight").iterdir()
    model = hr.Model("model.onnx", cache_dir=cache)
    model.compile({"x": [9, 128]})
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        assert str(weight) in maps.read()


@pytest.mark.parametrize("weights", [W, LARGE], ids=["copied", "mapped"])
@pytest.mark.parametrize("file", ["model.onnx", "data"])
def test_one_changed_weight_under_the_same_size_and_date(tmp_path, weights, file):
    save(weights, save_as_external_data=file == "data", location="data")
    assert counts(weights=weights) == MISS
    path, changed = tmp_path / file, weights.copy()
    before, changed[77, 5] = path.stat(), 50
    with path.open("r+b") as contents:
        contents.seek(path.read_bytes().index(weights.tobytes()))
        contents.write(changed.tobytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.save("weights.npy", changed)
    assert why_missed() == "the weights have changed"
    assert counts(weights=changed) == HIT


def test_a_file_that_changes_in_secret_while_it_is_open_does_not_poison_the_cache(tmp_path):
    graph = hr.Graph()
    flag, x = graph.input("flag", bool, []), graph.input("x", np.float32, [1, 1100])
    yes, no = graph.subgraph(), graph.subgraph()
    yes.output(yes.op("MatMul", x, LARGE)), no.output(x)
    graph.output(graph.op("If", flag, then_branch=yes, else_branch=no))
    graph.save(path := tmp_path / "if.onnx")
    original, date, x = path.read_bytes(), path.stat(), normal(1, 1100)
    model = hr.Model(path, cache_dir="cache")
    model.run([False, x])
    time.sleep(0.02)  # The clock of a file system is coarse.
    changed = LARGE.copy()
    changed[3, 0] = 1000
    with path.open("r+b") as contents:
        contents.write(original.replace(LARGE.tobytes(), changed.tobytes()))
    os.utime(path, ns=(date.st_atime_ns, date.st_mtime_ns))
    path.chmod(0o400)  # Only a sample of the file is compared then, which lacks this weight.
    model.run([True, x])
    assert_close(hr.Model(original, cache_dir="cache").run([True, x])[0], x @ LARGE)


def test_the_log_says_why_each_miss_was_one():
    assert why_missed(HEADRACE_THREADS="2") == "there is no entry for it yet"
    assert why_missed(3, HEADRACE_THREADS="2") == "these shapes are new"
    assert why_missed(HEADRACE_THREADS="1") == "it was compiled with the option threads=2"
    save(normal(128, 64))
    assert why_missed(HEADRACE_THREADS="1") == "the graph has changed"


def test_a_cache_from_a_cpu_with_more_instructions(command):
    best = json.loads(command("bench", "model.onnx", "--runs", "1", "--json").stdout)["isa"]
    if best == "scalar":
        pytest.skip("this processor has only one instruction set")
    counts()
    assert (
        why_missed(HEADRACE_ISA="scalar")
        == f"it was compiled for the processor and precision {best}"
    )
    assert counts() == HIT


def test_another_build_of_the_engine(tmp_path):
    counts()
    shutil.copytree(hr.__path__[0], tmp_path / "upgrade/headrace")
    library = tmp_path / "upgrade/headrace/lib/libheadrace.so"
    code = bytearray(library.read_bytes())
    code[code.index(b"\x14\0\0\0\x03\0\0\0GNU\0") + 12] ^= 1
    library.write_bytes(code)
    assert why_missed(PYTHONPATH="upgrade") == "it was compiled by another build of Headrace"


def test_the_same_bytes_from_anywhere_under_any_key_and_after_a_move(tmp_path, cache):
    assert counts() == MISS
    (tmp_path / "größe").mkdir()
    copy = shutil.copy("model.onnx", "größe/copy.onnx")
    assert counts(copy, key=None) == counts((tmp_path / copy).read_bytes()) == HIT
    assert counts((tmp_path / copy).read_bytes(), key=None) == HIT
    assert len(list(cache.glob("*.om"))) == 1
    assert counts(hr.Graph.load(copy), key="built") == HIT
    assert {path.name for path in cache.glob("*.idx")} == {"net.idx", "built.idx"}
    assert counts(cache_dir=cache.rename("moved 模型")) == HIT


def test_the_environment_turns_it_on(python, cache):
    script = 'hr.Model("model.onnx").compile({"x": [2, 128]})'
    python(script, HEADRACE_CACHE_DIR=str(cache))
    assert counts() == HIT


@pytest.mark.parametrize("key", ["", "a b", "../up", "é", "x" * 129, "a.b", "a\n", 7])
def test_a_bad_key(key):
    with pytest.raises(hr.InputError, match="1 to 128 letters"):
        hr.Model("model.onnx", key=key)
    with pytest.raises(hr.InputError, match="1 to 128 letters"):
        hr.FlowGraph(hr.FlowNode(same)(hr.FlowData("x")), key=key)


def flip(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 64]) + data[len(data) // 2 + 1 :]


@pytest.mark.parametrize("pattern", ["*.om", "weight/*", "*.idx"])
@pytest.mark.parametrize(
    "damage",
    [
        flip,
        lambda data: data[:-9],
        lambda data: b"",
        lambda data: b'{"cache_file_list": [1]}',
        None,
    ],
    ids=["flipped", "cut", "empty", "foreign", "gone"],
)
def test_a_damaged_entry_is_replaced(cache, pattern, damage):
    counts()
    (path,) = cache.glob(pattern)
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    # Some of an index is only for people.
    assert counts() == MISS or (pattern, damage) == ("*.idx", flip)
    assert counts() == HIT


def test_files_that_are_swapped_for_another_models(cache):
    save(-W, "other.onnx")
    counts(), counts("other.onnx", -W, key="other")
    for pattern in ["*.om", "weight/*"]:
        first, second = cache.glob(pattern)
        first.rename("aside"), second.rename(first), shutil.move("aside", second)
        assert counts() == counts("other.onnx", -W, key="other") == MISS


def test_many_processes_fill_one_cache_and_one_is_killed_mid_write(cache, command):
    save(weights := normal(3000, 3000))
    lock = cache / ".headrace-cache.lock"
    for _ in range(50):
        shutil.rmtree(cache, ignore_errors=True)
        victim = start(1, 2, 3)
        while victim.poll() is None and not (cache / "weight").exists():
            pass
        victim.send_signal(signal.SIGSTOP)
        if lock.exists():
            break
        victim.kill(), victim.communicate()
    others = [start(*rows) for rows in [(1, 2, 3), (3, 2, 1), (2, 4, 1), (4, 3, 2)]]
    time.sleep(1)
    assert lock.exists()
    victim.kill(), victim.communicate()
    assert [finish(process)[1] for process in others] == [""] * 4
    assert [counts(weights=weights, rows=rows) for rows in (1, 2, 3, 4)] == [HIT] * 4
    entries = json.loads(command("cache", "list", "cache", "--json").stdout)["entries"]
    assert [entry["state"] for entry in entries] == ["ok"] * 4
    assert len(files(cache)) == 4 + 2


# Root may write anywhere, so it gives up that power first.
UNPRIVILEGED = """
import ctypes
ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
"""


def test_a_read_only_cache_gives_hits_and_one_warning(cache):
    counts()
    before = files(cache)
    for folder in (cache / "weight", cache):
        folder.chmod(0o555)
    assert finish(start(2, prelude=UNPRIVILEGED)) == (HIT, "")
    found, log = finish(start(2, 3, 4, prelude=UNPRIVILEGED))
    assert found == (2, 1) and files(cache) == before
    assert re.fullmatch(r"headrace warning: .*Permission denied\n", log)


def test_a_full_disk_gives_one_warning_and_leaves_nothing(cache):
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))"
    found, log = finish(start(2, 3, prelude=prelude))
    assert (found, log.count("warning"), files(cache)) == ((2, 0), 1, {})


def test_a_folder_that_cannot_be_made(capfd):
    assert counts(cache_dir="model.onnx/cache") == counts(cache_dir="model.onnx/cache") == MISS
    assert capfd.readouterr().err.count("warning") == 1


def test_the_least_recently_used_go_first(cache, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "230K")

    def use(scale):
        return counts(dense_model(W * scale).SerializeToString(), W * scale)

    assert [use(scale) for scale in (1, 2, 3, 1, 4)] == [MISS, MISS, MISS, HIT, MISS]
    assert sum(files(cache).values()) <= 230 * 1024
    assert [use(scale) for scale in (1, 3, 4, 2)] == [HIT, HIT, HIT, MISS]


def test_models_that_share_a_folder_share_its_limit(cache, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "640K")
    models = [hr.Model("model.onnx", cache_dir=cache, key=f"net{i}") for i in range(24)]
    sizes = []
    for rows in range(1, 40):  # That is 1.3 MB of plans.
        for model in models:
            model.compile({"x": [rows, 128]})
        sizes.append(sum(files(cache).values()))
    assert 320 * 1024 < max(sizes) <= 640 * 1024


def test_a_folder_is_surveyed_at_the_first_write_and_not_for_each_model(tmp_path, cache):
    counts()
    litter = [folder / ".headrace-1.partial" for folder in (cache, tmp_path / "other")]
    for file in litter:  # A survey removes it.
        file.parent.mkdir(exist_ok=True)
        file.touch()
        os.utime(file, (0, 0))
    assert counts(rows=3) == counts(cache_dir="other") == MISS
    assert [file.exists() for file in litter] == [True, False]


def test_endless_shapes_level_off(cache):
    model = hr.Model("model.onnx", cache_dir=cache)
    for rows in range(1, 400):
        model.compile({"x": [rows, 128]})
    assert 256 <= len(list(cache.glob("*.om"))) < 300
    assert (counts(rows=399), counts(rows=1)) == (HIT, MISS)


def test_evicted_plans_take_their_own_weights_along_and_leave_shared_ones(cache):
    graph = hr.Graph()
    x = graph.input("x", np.float32, ["n", 128])
    table = graph.op("Slice", normal(400, 128), [0], graph.op("Shape", x, end=1))
    graph.output(x @ W * table)
    model = hr.Model(graph, cache_dir=cache, key="net")
    for rows in range(64, 400):  # From 64 rows on, each slice is a weight file of its own.
        model.compile({"x": [rows, 128]})
    entries = json.loads((cache / "net.idx").read_text())["cache_file_list"]
    assert {entry["cache_file_name"] for entry in entries} == {p.name for p in cache.glob("*.om")}
    assert 256 <= len(entries) < 300
    assert len(list((cache / "weight").iterdir())) == len(entries) + 1


def test_a_plan_that_is_used_outlasts_newer_ones(cache):
    model = hr.Model("model.onnx", cache_dir=cache, key="net")
    for rows in range(1, 320):
        model.compile({"x": [rows, 128]})
        if rows == 200:
            assert counts(rows=1) == HIT
    assert (counts(rows=1), counts(rows=2)) == (HIT, MISS)


def test_a_record_that_a_kill_cut_short_costs_only_its_own_entry(cache):
    assert [counts(rows=rows) for rows in (1, 2, 3)] == [MISS] * 3
    index = cache / "net.idx"
    index.write_bytes(index.read_bytes()[:-100])
    assert [counts(rows=rows) for rows in (1, 2, 3, 3)] == [HIT, HIT, MISS, HIT]
    assert len(json.loads(index.read_text())["cache_file_list"]) == 3


@pytest.mark.parametrize(("earlier", "least_hits"), [(1, 20), (100, 16)])
def test_an_open_model_finds_the_entries_of_a_key_that_is_new(cache, earlier, least_hits):
    reader = hr.Model("model.onnx", cache_dir=cache)
    for rows in range(1, earlier + 1):
        reader.compile({"x": [rows, 128]})
    writer = hr.Model("model.onnx", cache_dir=cache, key="new")
    for model in (writer, reader):
        for rows in range(200, 220):
            model.compile({"x": [rows, 128]})
    assert reader.stats()["cache_hits"] >= least_hits


def test_a_hit_keeps_what_other_shapes_need_after_the_file_is_gone(tmp_path):
    graph = hr.Graph()
    x = graph.input("x", np.float32, ["n", 1001])
    graph.output(x + graph.op("Slice", LARGE, [0], graph.op("Shape", x, end=1)))
    graph.save(path := tmp_path / "table.onnx")
    for _ in range(2):
        model = hr.Model(path, cache_dir="cache")
        model.compile({"x": [2, 1001]})
    assert model.stats()["cache_hits"] == 1
    path.write_bytes(b"")
    assert_close(model.run([np.zeros((9, 1001), np.float32)])[0], LARGE[:9], 0)


def test_variables_are_described_and_a_change_recompiles(cache):
    def total(initial):
        graph = hr.Graph()
        graph.output(graph.op("ReduceSum", graph.variable("state", initial), keepdims=0))
        model = hr.Model(graph, cache_dir=cache, key="net")
        return model.run([])[0], model.stats()["compiles"]

    assert [total([1.0, 2]), total([5.0, 5]), total([1.0, 2, 3])] == [(3, 1), (10, 0), (6, 1)]
    for entry in json.loads((cache / "net.idx").read_text())["cache_file_list"]:
        assert "state" in (cache / entry["var_desc_file_name"]).read_text()
        (cache / entry["var_desc_file_name"]).write_text("{}")
    assert [total([1.0, 2]), total([1.0, 2])] == [(3, 1), (3, 0)]


def chain(scales, function=same, names="abc", **last_options):
    value = hr.FlowNode(function, name="f")(hr.FlowData("x"))
    for name, scale in zip(names, scales, strict=True):
        options = last_options if name == names[-1] else {}
        model = hr.GraphPp(dense_model(W * scale).SerializeToString(), **options)
        value = hr.FlowNode(model, name=name)(value)

    def states():
        return [node["cache"] for name, node in flow.stats()["nodes"].items() if name != "f"]

    with hr.FlowGraph(value, cache_dir="cache", key="pipe") as flow:
        at_start = states()
        (result,) = flow.map([x := normal(2, 128)])
        assert_close(result.values[0], function(x) @ W @ W @ W * float(np.prod(scales)))
        assert flow.stats()["nodes"]["f"]["cache"] == "off"
        assert at_start == states()
        return states()


def test_only_the_node_that_changed_is_rebuilt(cache):
    assert chain([1, 2, 3]) == ["miss"] * 3
    assert sorted(path.name for path in (cache / "pipe").iterdir()) == ["a", "b", "c"]
    assert chain([1, 5, 3]) == ["hit", "miss", "hit"]
    assert chain([1, 2, 3], np.negative) == chain([3, 1, 2], names="pqr") == ["hit"] * 3
    if len(os.sched_getaffinity(0)) > 1:
        assert chain([1, 2, 3], threads=1) == ["hit", "hit", "miss"]


def test_the_commands_touch_only_their_own_files(tmp_path, cache, command):
    nodes = [{"name": "<dense>", "model": "model.onnx", "inputs": ["x"]}]
    flow = {"version": 1, "inputs": ["x"], "nodes": nodes, "outputs": ["<dense>"]}
    (tmp_path / "pipe.json").write_text(json.dumps(flow))
    options = "--cache-dir", "cache", "--dim", "batch=2"
    assert "compiled" in command("compile", "model.onnx", "--key", "net", *options).stdout
    assert "already cached" in command("compile", "pipe.json", *options).stdout
    assert counts() == HIT
    listing = command("cache", "list", "--cache-dir", "cache").stdout
    assert 'net (model.onnx): "x" [2, 128]' in listing and "pipe/<dense>" in listing

    foreign = ["notes.txt", "theirs.idx", "theirs_20230117202307.om", "weight/mine", "pipe/mine"]
    for name in foreign:
        (cache / name).write_text('{"cache_file_list": [{"cache_file_name": "notes.txt"}]}')
    index = (cache / "net.idx").read_text()
    (cache / "nothing.idx").write_text(re.sub(r"net_\d+\.om", "../model.onnx", index))
    assert "removed 0 of 2" in command("cache", "prune", "cache").stdout
    assert "removed 1 of 2" in command("cache", "clear", "cache", "--key", "pipe").stdout
    assert "removed 1 of 1" in command("cache", "prune", "cache", "--max-size", "1K").stdout
    assert counts() == MISS
    (cache / "net.idx").unlink()
    command("cache", "clear", "cache")
    assert set(files(cache)) == {*foreign, "nothing.idx"} and (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize("action", ["clear", "prune"])
def test_an_indented_index_goes_with_its_entries(cache, command, action):
    counts()
    index = json.loads((cache / "net.idx").read_text())
    for name in ["net.idx", "backup.idx"]:
        (cache / name).write_text(json.dumps(index, indent=4))
    (cache / "empty.idx").write_text('{"cache_file_list": []}')
    (cache / "numbers.idx").write_text("[1, 2]")
    command("cache", action, "cache")
    assert set(files(cache)) == {"backup.idx", "empty.idx", "numbers.idx"}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["compile", "model.onnx"], 2, "--cache-dir or HEADRACE_CACHE_DIR"),
        (["compile", "model.onnx", "--cache-dir", "model.onnx"], 1, "could not be stored"),
        (["compile", "model.onnx", "--key", "a b"], 2, "1 to 128"),
        (["cache", "list", "nowhere"], 1, "is not a folder"),
        (["cache", "prune", ".", "--max-size", "lots"], 2, "such as 500M"),
    ],
)
def test_mistakes_on_the_command_line(command, arguments, status, message):
    assert message in command(*arguments, status=status).stderr
