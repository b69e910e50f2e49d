"""Training on real MPI ranks, in a network namespace that has only loopback."""

import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from profiles import table, trace
from support import assert_close, integers, normal
from trainers import LABELS, X, network, normalising

import headrace as hr

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
PRELUDE = """
import os, sys
import numpy as np
import headrace as hr
rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])
x, y = np.load("x.npy"), np.load("y.npy")
def keep(name, trainer, **more):
    np.savez(f"{name}{rank}", **trainer.weights(), **more)
def refused(action):
    try:
        action()
    except (hr.Error, OSError) as error:
        open(f"errors{rank}", "a").write(f"{error}\\n")
"""
ROWS, CLASSES = normal(45, 200), integers(0, 3, 45)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = hr.Graph()
    value = graph.input("x", np.float32, ["n", 200])
    for i in range(4):
        value = graph.op("Tanh", value @ graph.constant(normal(200, 200, seed=i) / 14, f"w{i}"))
    graph.output(value @ graph.constant(normal(200, 3) / 14, "head"))
    graph.save("net.onnx")
    np.save("x.npy", ROWS), np.save("y.npy", CLASSES)


@pytest.fixture
def ranks(isolated):
    def run(script, count=2, fails=False, launcher=MPIRUN):
        Path("job.py").write_text(PRELUDE + textwrap.dedent(script))
        done = isolated(*launcher, "-n", str(count), sys.executable, "job.py")
        assert (done.returncode != 0) == fails, done.stdout + done.stderr
        return done

    return run


def assert_all_reach(name, trainer, count=2, **more):
    found = [dict(np.load(f"{name}{rank}.npz")) for rank in range(count)]
    for key, expected in (trainer.weights() | more).items():
        assert_close(found[0][key], np.asarray(expected), 2e-5)
        assert all(np.array_equal(other[key], found[0][key]) for other in found)


def test_each_rank_brings_its_own_batches(ranks):
    ranks("""
        batches = [(x[at : at + 5], y[at : at + 5]) for at in range(5 * rank, 40, 10)]
        trainer = hr.Trainer("net.onnx", optimizer=hr.SGD(0.1))
        history = trainer.fit(batches, epochs=2, validation=batches[: rank + 1])
        keep("weights", trainer, **history)
        refused(lambda: trainer.fit(batches[rank:]))
    """)
    alone = hr.Trainer("net.onnx", optimizer=hr.SGD(0.1), batch_size=10)
    held_out = np.r_[0:10, 15:20]
    validation = ROWS[held_out], CLASSES[held_out]
    history = alone.fit(ROWS[:40], CLASSES[:40], epochs=2, shuffle=False, validation=validation)
    assert_all_reach("weights", alone, **history)
    for rank in range(2):
        assert "different numbers of batches" in Path(f"errors{rank}").read_text()


SETTINGS = [
    "optimizer=hr.SGD(0.1, momentum=0.9)",
    "optimizer=hr.Adam(0.001, eps=1e-4), clip_norm=0.5",
    "optimizer=hr.SGD(0.01), reduction='sum', accumulate=2, trainable=2",
]


@pytest.mark.parametrize("count", [2, 3])
def test_ranks_reach_the_weights_of_one_with_a_larger_batch(ranks, count):
    # 37 samples leave a last batch of one, in which a rank has nothing to do.
    fit = "fit(x[:37], y[:37], epochs=3, validation=(x[37:], y[37:]))"
    lines = [
        f"t = hr.Trainer('net.onnx', batch_size=6, {each}); keep('case{i}-', t, **t.{fit})"
        for i, each in enumerate(SETTINGS)
    ]
    ranks("\n".join(lines), count)
    for i, each in enumerate(SETTINGS):
        alone = eval(f"hr.Trainer('net.onnx', batch_size={6 * count}, {each})")
        history = eval(f"alone.{fit}", {"alone": alone, "x": ROWS, "y": CLASSES})
        assert_all_reach(f"case{i}-", alone, count, **history)


def test_step_takes_each_ranks_own_batch_and_matches_plain_arithmetic(ranks):
    ranks("""
        graph = hr.Graph()
        weight = graph.constant(np.full((200, 1), rank, "f"), "w")
        graph.output(graph.input("x", "f", ["n", 200]) @ weight)
        trainer = hr.Trainer(graph, loss="mse", optimizer=hr.SGD(0.5))
        assert (trainer.rank, trainer.ranks) == (rank, 2)
        own = slice(0, 3) if rank == 0 else slice(3, 10)
        loss = trainer.step(x[own], y[own, None].astype("f"))
        keep("step", trainer, loss=loss)
        assert hr.Trainer(graph, distributed=False).ranks == 1
    """)
    # All start from rank 0's zeros.
    x, y = ROWS[:10], CLASSES[:10, None].astype("f")
    for found in (np.load("step0.npz"), np.load("step1.npz")):
        assert_close(found["w"], 0.5 * 2 * x.T @ y / 10)
        assert found["loss"] == pytest.approx(np.mean(y**2))


def test_one_rank_writes_and_a_resumed_job_ends_on_the_same_bits(ranks):
    Path("net.onnx").write_bytes(network("n"))
    np.save("x.npy", X), np.save("y.npy", LABELS)
    ranks("""
        make = lambda: hr.Trainer("net.onnx", batch_size=4)
        whole, first, second = make(), make(), make()
        whole.fit(x, y, epochs=3), first.fit(x, y, epochs=1)
        first.save(f"state{rank}"), first.export(f"tuned{rank}.onnx")
        second.restore(f"state{rank}")
        second.fit(x, y, epochs=2)
        keep("whole", whole), keep("resumed", second)
    """)
    written = {path.name for path in (*Path().glob("state*"), *Path().glob("tuned*"))}
    assert written == {"state0", "tuned0.onnx"}
    whole = np.load("whole0.npz")
    for other in map(np.load, ["whole1.npz", "resumed0.npz", "resumed1.npz"]):
        assert all(np.array_equal(other[name], whole[name]) for name in whole)
    hr.Trainer("net.onnx").restore("state0")


def test_a_mistake_on_one_rank_is_an_error_on_all(ranks):
    ranks("""
        refused(lambda: hr.Trainer("net.onnx", batch_size=4 + rank))
        trainer = hr.Trainer("net.onnx")
        refused(lambda: trainer.step(x, y + 5 * rank))
        refused(lambda: trainer.step(x * (np.nan if rank else 1), y))
        refused(lambda: trainer.fit(x[rank::2], y[rank::2]))
        refused(lambda: trainer.restore("nothing"))
        trainer.step(x, y)
        keep("after", trainer)
        if rank == 0:
            refused(lambda: trainer.step(x, y))
    """)
    expected = ["rank 1 has another model", "rank 1 failed", "not finite"]
    expected += ["rank 1 fits other data", "nothing", "rank 1 has ended while rank 0 starts a step"]
    for error, part in zip(Path("errors0").read_text().splitlines(), expected, strict=True):
        assert part in error
    assert len(Path("errors1").read_text().splitlines()) == len(expected) - 1
    alone = hr.Trainer("net.onnx")
    alone.step(ROWS, CLASSES)
    assert_all_reach("after", alone)


def test_a_refused_step_keeps_the_sums_and_statistics_of_all_ranks(ranks):
    ranks("""
        graph, ones = hr.Graph(), np.ones(200, "f")
        z = graph.input("x", "f", ["n", 200])
        normal = graph.op("BatchNormalization", z, ones, 0 * ones, 0 * ones, ones)
        graph.output(normal + graph.op("Sqrt", z * z + graph.constant(0 * ones, "w") * 1e8))
        hurt, whole = (hr.Trainer(graph, accumulate=3) for _ in range(2))
        for _ in range(3):
            for bad in [np.nan, 0, 1e-17]:
                refused(lambda: hurt.step(x * (bad if rank else 1), x))
            assert hurt.step(x + rank, x) == whole.step(x + rank, x)
        keep("hurt", hurt), keep("whole", whole)
    """)
    for rank in range(2):
        assert Path(f"errors{rank}").read_text().count("not finite") == 9
        hurt, whole = np.load(f"hurt{rank}.npz"), np.load("whole0.npz")
        assert all(np.array_equal(hurt[name], whole[name]) for name in whole)


def test_ranks_share_ignored_labels_and_the_choice_of_loss(ranks, root):
    labels = np.where(np.isin(np.arange(45), [0, 1, 2, 3, 4, 5, 9, 30]), -100, CLASSES)
    np.save("y.npy", labels)
    normalising().save("gate.onnx")
    stored = root / "tests/stored/checkpoint-1-constants.safetensors"
    fit = "fit(x[:30], y[:30], shuffle=False, validation=(x[30:], y[30:]))"
    ranks(f"""
        t = hr.Trainer("net.onnx", batch_size=6, optimizer=hr.SGD(0.1), accumulate=2)
        keep("labels", t, **t.{fit})
        t = hr.Trainer("gate.onnx", optimizer=hr.SGD(0.1))
        keep("gate", t, loss=t.step(x[rank : rank + 1, :4], np.full((1, 3), 1 - rank / 2)))
        t = hr.Trainer("gate.onnx", optimizer=hr.SGD(0.5, 0.9), accumulate=2)
        t.restore("{stored}")
        keep("restored", t, loss=t.step(x[:, :4], np.ones((45, 3))))
    """)
    alone = hr.Trainer("net.onnx", batch_size=12, optimizer=hr.SGD(0.1), accumulate=2)
    history = eval(f"alone.{fit}", {"alone": alone, "x": ROWS, "y": labels})
    assert_all_reach("labels", alone, **history)
    alone = hr.Trainer("gate.onnx", optimizer=hr.SGD(0.1), loss="mse")
    loss = alone.step(ROWS[:2, :4], np.repeat([[1], [0.5]], 3, 1))
    assert_all_reach("gate", alone, loss=loss)
    alone = hr.Trainer("gate.onnx", optimizer=hr.SGD(0.5, 0.9), accumulate=2)
    alone.restore(stored)
    loss = alone.step(np.tile(ROWS[:, :4], (2, 1)), np.ones((90, 3)))
    assert_all_reach("restored", alone, loss=loss)


@pytest.mark.skipif(not shutil.which("mpiexec.hydra"), reason="MPICH is not installed")
def test_ranks_of_mpich_train_together(ranks):
    made = "hr.Trainer('net.onnx', optimizer=hr.SGD(0.1), batch_size={})"
    script = f"t = {made.format(6)}; t.fit(x, y); t.save('state'); keep('mpich', t)"
    ranks(script, launcher=["mpiexec.hydra"])
    alone = eval(made.format(12))
    alone.fit(ROWS, CLASSES)
    assert_all_reach("mpich", alone)


@pytest.mark.parametrize(
    ("launcher", "environment"),
    [
        ("srun", {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}),
        ("srun", {"SLURM_NTASKS": "2", "SLURM_PROCID": "1"}),
        ("mpiexec", {"PMI_SIZE": "2", "PMI_RANK": "0", "PMI_FD": "999"}),
        ("torchrun", {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "2"}),
    ],
)
def test_ranks_that_cannot_meet_do_not_train_alone(monkeypatch, launcher, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(hr.Error, match=f"^{launcher} .* 2 ranks.*--mpi=pmix.*distributed=False"):
        hr.Trainer("net.onnx")
    assert hr.Trainer("net.onnx", distributed=False).ranks == 1


def test_a_batch_script_is_no_rank(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert hr.Trainer("net.onnx").ranks == 1


def test_a_rank_that_crashes_ends_the_job(ranks):
    script = "t = hr.Trainer('net.onnx'); assert rank == 0, 'bad rank'; t.fit(x, y)"
    assert "bad rank" in ranks(script, fails=True).stderr
    script = "hr.Trainer('missing.onnx' if rank else 'net.onnx').fit(x, y)"
    assert "missing.onnx" in ranks(script, fails=True).stderr


def test_buckets_are_reduced_during_the_backward_pass_in_one_profile(ranks, tmp_path):
    ranks("""
        trainer = hr.Trainer("net.onnx", batch_size=8)
        with hr.profile("profile"):
            trainer.fit(x[:32], y[:32])
    """)
    events = trace(tmp_path / "profile")["traceEvents"]
    spans = sorted((event for event in events if event["ph"] == "X"), key=lambda e: e["ts"])
    reduces = [span for span in spans if span["name"] == "AllReduce"]
    assert sum(span["args"]["bytes"] for span in reduces) >= 2 * 2 * 4 * (4 * 200 * 200 + 600)
    lanes = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    products = [span for span in spans if span["name"].startswith("MatMul")]
    assert {lanes[span["tid"]].startswith("rank 1") for span in products} == {False, True}
    (row,) = table(tmp_path / "profile", "communication_statistic")
    assert (row["OP Type"], int(row["Count"])) == ("AllReduce", len(reduces))
    steps = [r for r in table(tmp_path / "profile", "step_trace") if r["Reduce Start(us)"] != "N/A"]
    assert len(steps) == 4
    assert all(float(r["Reduce Start(us)"]) < float(r["BP End(us)"]) for r in steps)


def test_the_command_trains_under_mpirun(isolated, command):
    flags = ["train", "net.onnx", "x.npy", "--targets", "y.npy", "--optimizer", "sgd", "--json"]
    program = Path(sys.executable).with_name("headrace")
    done = isolated(*MPIRUN, "-n", "2", program, *flags, "--batch-size", "4", "-o", "two.onnx")
    assert done.returncode == 0 and done.stdout.count('"loss"') == 1, done.stderr
    command(*flags, "--batch-size", "8", "-o", "one.onnx")
    assert_close(hr.Model("two.onnx").run([ROWS]), hr.Model("one.onnx").run([ROWS]))


def test_mpi_is_loaded_only_when_it_is_used():
    assert hr.Trainer("net.onnx").ranks == 1
    assert "libmpi" not in Path("/proc/self/maps").read_text()
    with pytest.raises(hr.InputError, match="mpirun"):
        hr.Trainer("net.onnx", distributed=True)


def test_ranks_on_gpus_and_with_other_executors(ranks):
    made = "hr.Trainer('net.onnx', optimizer=hr.SGD(0.1), trainable=2, batch_size={}, {})"
    ranks(f"""
        where = [dict(device="cuda", executor="dataflow"), dict(executor="parallel")][rank]
        trainer = {made.format(6, "**where")}
        trainer.fit(x[:24], y[:24], epochs=2)
        keep("mixed", trainer)
    """)
    alone = eval(made.format(12, ""))
    alone.fit(ROWS[:24], CLASSES[:24], epochs=2)
    for rank in range(2):
        for name, weight in np.load(f"mixed{rank}.npz").items():
            assert_close(weight, alone.weights()[name], 2e-5)


def test_a_file_is_there_when_the_call_returns_on_any_rank(ranks):
    ranks("""
        trainer = hr.Trainer("net.onnx")
        for turn in range(5):
            trainer.step(x, y)
            if rank == 0:
                trainer.save("only-the-first-asks")
            trainer.export(f"{turn}.onnx")
            assert os.path.exists(f"{turn}.onnx")
        refused(lambda: trainer.save("net.onnx/c"))
        trainer.step(x, y)
    """)
    assert "net.onnx" in Path("errors0").read_text()
    assert "rank 0 could not write" in Path("errors1").read_text()
