"""What a save keeps, and what one that fails or is killed leaves."""

import fcntl
import io
import os
import shutil
import stat
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from trainers import ROWS, linear

import headrace as hr

each = pytest.mark.parametrize
ONES = np.ones((1, 32), np.float32)
BOTH = ["m.onnx", "m.onnx.data"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def versioned(number):
    """Its answer is 32 * number + number / 2, of which one part comes from its data file."""
    graph = hr.Graph()
    x = graph.input("x", np.float32, [1, 32])
    graph.output(x @ np.full((32, 32), number, np.float32) + number / 2)
    return graph


def version_at(path):
    return hr.Model(path).run([ONES])[0][0, 0] / 32.5


def version_in_onnxruntime(path):
    return onnxruntime.InferenceSession(path).run(None, {"x": ONES})[0][0, 0] / 32.5


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


WRITERS = {
    "graph": lambda path: linear().save(path),
    "graph with data": lambda path: versioned(1).save(path, external_data=True),
    "checkpoint": lambda path: hr.Trainer(linear()).save(path),
    "export": lambda path: hr.Trainer(linear()).export(path),
}
each_writer = each("write", WRITERS.values(), ids=WRITERS)


@each_writer
@each("mode", [0o600, 0o664, 0o400])
def test_the_mode_is_kept_and_new_data_takes_the_models(write, mode):
    Path("file").touch()
    Path("file").chmod(mode)
    write("file")
    assert {mode_of(name) for name in names()} == {mode}


@each_writer
def test_a_new_file_follows_the_umask(write):
    os.umask(0o027)
    write("file")
    assert {mode_of(name) for name in names()} == {0o640}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_is_kept():
    Path("file").touch()
    os.chown("file", 1234, 5678)
    linear().save("file")
    assert (Path("file").stat().st_uid, Path("file").stat().st_gid) == (1234, 5678)


def test_an_access_list_is_kept():
    """User 1234 may read and the group may not. The mode alone would say that it may."""
    entries = [(0x01, 6, -1), (0x02, 4, 1234), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    Path("file").touch()
    try:
        os.setxattr("file", "system.posix_acl_access", access)
    except OSError:
        pytest.skip("this file system has no access lists")
    linear().save("file")
    assert os.getxattr("file", "system.posix_acl_access") == access


@each_writer
@each("exists", [True, False])
def test_links_are_written_through(write, exists):
    Path("runs").mkdir()
    if exists:
        Path("runs/real").touch()
    Path("runs/best").symlink_to("real")
    Path("latest").symlink_to("runs/best")
    write("latest")
    assert Path("latest").is_symlink() and Path("runs/best").is_symlink()
    assert Path("runs/real").stat().st_size > 0


def test_a_model_with_data_that_is_saved_through_a_link_opens_by_both_names():
    Path("runs").mkdir()
    versioned(1).save("runs/m.onnx", external_data=True)
    Path("latest.onnx").symlink_to("runs/m.onnx")
    assert version_at("latest.onnx") == 1
    versioned(2).save("latest.onnx", external_data=True)
    for path in ["latest.onnx", "runs/m.onnx"]:
        assert version_at(path) == version_in_onnxruntime(path) == 2
    assert names("runs") == BOTH


def test_a_link_reads_its_own_models_data_and_not_a_neighbours():
    Path("runs").mkdir()
    versioned(1).save("m.onnx", external_data=True)
    versioned(2).save("runs/m.onnx", external_data=True)
    Path("best.onnx").symlink_to("runs/m.onnx")
    assert version_at("best.onnx") == 2


def test_a_data_link_that_is_left_over_is_neither_read_nor_written_through():
    for number, folder in enumerate("ab", 1):
        Path(folder).mkdir()
        versioned(number).save(f"{folder}/m.onnx", external_data=True)
    (latest := Path("latest.onnx")).symlink_to("a/m.onnx")
    versioned(3).save(latest, external_data=True)
    latest.unlink()
    latest.symlink_to("b/m.onnx")
    assert version_at(latest) == 2
    with pytest.raises(hr.InputError, match=r"leads to the data of .*a/m\.onnx"):
        versioned(4).save("m.onnx", external_data=True)
    assert version_at("a/m.onnx") == 3


def test_the_longest_name_that_leaves_room_for_its_data():
    name = "a" * (255 - len(".data"))
    for number in (1, 2):
        versioned(number).save(name, external_data=True)
    assert version_at(name) == 2 and names() == [name, name + ".data"]


def test_a_model_and_its_data_that_are_both_links_into_a_store():
    versioned(1).save("m.onnx", external_data=True)
    Path("blobs").mkdir()
    Path("snapshot").mkdir()
    for blob, name in zip("ab", BOTH, strict=True):
        Path(name).rename(f"blobs/{blob}")
        Path("snapshot", name).symlink_to(f"../blobs/{blob}")
    versioned(2).save("snapshot/m.onnx", external_data=True)
    assert version_at("snapshot/m.onnx") == 2 and names("blobs") == ["a", "b"]
    assert all(path.is_symlink() for path in Path("snapshot").iterdir())


def test_data_is_not_saved_where_it_would_not_be_read():
    Path("runs").mkdir()
    Path("notes").write_text("mine")
    Path("runs/m.onnx.data").symlink_to("../notes")
    with pytest.raises(hr.InputError, match="leads out of the model's folder"):
        versioned(1).save("runs/m.onnx", external_data=True)
    assert Path("notes").read_text() == "mine"

    Path("runs/m.onnx.data").unlink()
    versioned(1).save("m.onnx", external_data=True)
    Path("latest.onnx").symlink_to("runs/m.onnx")
    with pytest.raises(hr.InputError, match="in place of the new data"):
        versioned(2).save("latest.onnx", external_data=True)
    assert version_at("m.onnx") == 1


@each("path", ["loop", "folder", "missing/m.onnx", "new/", ""])
def test_paths_that_cannot_be_written(path):
    Path("loop").symlink_to("loop")
    Path("folder").mkdir()
    with pytest.raises(OSError):
        linear().save(path)
    assert names() == ["folder", "loop"] and Path("loop").is_symlink()


def through_pipe(name, write):
    os.mkfifo(name)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(Path(name).read_bytes)
        write()
    assert Path(name).is_fifo()
    return received.result()


def test_a_pipe_is_written_to(command):
    linear().save("m.onnx")
    np.savez("all.npz", x=ROWS, y=np.arange(10) % 3)
    np.save("x.npy", ROWS)
    sent = through_pipe("tuned", lambda: command("train", "m.onnx", "all.npz", "-o", "tuned"))
    onnx.checker.check_model(onnx.load_from_string(sent))
    sent = through_pipe("y.npz", lambda: command("run", "m.onnx", "x.npy", "-o", "y.npz"))
    assert np.load(io.BytesIO(sent))["y"].shape == (10, 3)
    with pytest.raises(hr.InputError, match="two ordinary files"):
        versioned(1).save("tuned", external_data=True)


def test_a_pipe_between_two_threads():
    graph = hr.Graph()
    graph.output(graph.input("x", np.float32, [1, 32]) @ np.ones((32, 9999), np.float32))
    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as pool:
        opened = pool.submit(hr.Model, "pipe")
        graph.save("pipe")
    assert (opened.result().run([ONES])[0] == 32).all()


@each("call", ["graph.save('pipe')", "hr.Model('pipe')"])
def test_ctrl_c_ends_the_wait_for_a_pipe(python, call):
    os.mkfifo("pipe")
    linear().save("m.onnx")
    script = f"""
        graph = hr.Graph.load("m.onnx")
        try:
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            {call}
        except KeyboardInterrupt:
            print("stopped")
    """
    assert python(script) == "stopped"


def test_a_file_that_is_named_by_its_descriptor_is_written_in_place():
    with Path("redirected").open("w+b") as file:
        versioned(3).save(f"/proc/self/fd/{file.fileno()}")
        assert version_at(file.read()) == 3


def test_a_result_that_goes_to_standard_output_is_not_mixed_with_the_report():
    linear().save("m.onnx")
    np.save("x.npy", ROWS)
    Path("y.npy").symlink_to("/proc/self/fd/1")
    run = [sys.executable, "-m", "headrace", "run", "m.onnx", "x.npy", "-o", "y.npy"]
    done = subprocess.run(run, capture_output=True, check=True)
    assert np.load(sent := io.BytesIO(done.stdout)).shape == (10, 3) and sent.read() == b""
    assert b"y float32" in done.stderr


def test_savers_and_readers_at_once_never_see_a_mix():
    versioned(1).save("m.onnx", external_data=True)

    def save(number):
        graph = versioned(number)
        for _ in range(40):
            graph.save("m.onnx", external_data=True)

    seen = set()
    with ThreadPoolExecutor(2) as pool:
        saves = [pool.submit(save, number) for number in (1, 2)]
        while not all(each.done() for each in saves):
            seen.add(version_at("m.onnx"))
    assert [each.result() for each in saves] == [None, None]
    assert seen | {version_at("m.onnx")} <= {1, 2} and names() == BOTH


@pytest.fixture(scope="module")
def faulty_disk(tmp_path_factory):
    library = tmp_path_factory.mktemp("disk") / "faulty_disk.so"
    source = Path(__file__).with_name("faulty_disk.c")
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    return str(library)


# Each step goes wrong in a child of its own, which saves over a copy of the old model.
SAVE_WITH_FAULTS = """
import shutil
graph = hr.Graph.load("new/m.onnx")
for step in range(1, 25):
    shutil.copytree("old", f"step-{step}")
    if (child := os.fork()) == 0:
        os.environ["FAULT_STEP"] = str(step)
        try:
            graph.save(f"step-{step}/m.onnx", external_data=True)
        except OSError:
            os._exit(1)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@each("fault", ["kill", "error"])
@each("disk", [{}, {"PLAIN_DISK": "1"}], ids=["usual", "plain"])
def test_whichever_step_goes_wrong_the_old_model_or_the_new_is_left(
    python, faulty_disk, fault, disk
):
    for number, folder in enumerate(["old", "new"], 1):
        Path(folder).mkdir()
        versioned(number).save(f"{folder}/m.onnx", external_data=True)
    statuses = python(SAVE_WITH_FAULTS, LD_PRELOAD=faulty_disk, FAULT=fault, **disk).split()
    assert statuses[0] != "0" and statuses[-1] == "0"
    for step, status in enumerate(statuses, 1):
        path = Path(f"step-{step}/m.onnx")
        assert (
            version_at(path) == version_in_onnxruntime(path) in ([2] if status == "0" else [1, 2])
        )
        if fault == "error":
            assert not list(path.parent.glob(".*"))
        versioned(3).save(path, external_data=True)
        assert version_at(path) == 3 and names(path.parent) == BOTH


def kill_a_save(faulty_disk, **disk):
    """When all is written, and is on its way to the disk."""
    environment = {"LD_PRELOAD": faulty_disk, "FAULT": "kill", "FAULT_STEP": "1", **disk}
    script = "import headrace as hr; hr.Trainer('m.onnx').save('state')"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | environment, check=False)
    assert done.returncode == -9


def test_a_kill_leaves_nothing(faulty_disk):
    linear().save("m.onnx")
    kill_a_save(faulty_disk)
    assert names() == ["m.onnx"]


def test_only_temporary_files_that_nobody_is_writing_are_removed(faulty_disk):
    linear().save("m.onnx")
    kill_a_save(faulty_disk, PLAIN_DISK="1")
    (left,) = Path().glob(".*")
    from_another_machine = Path(shutil.copy(left, ".headrace-elsewhere-1.partial"))
    with left.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        linear().save("other.onnx")
        assert left.exists()
    linear().save("other.onnx")
    assert not left.exists() and from_another_machine.exists()
    os.utime(from_another_machine, (0, 0))
    linear().save("other.onnx")
    assert names() == ["m.onnx", "other.onnx"]


def test_an_earlier_report_is_kept_and_the_new_one_is_as_private():
    Path("report.html").write_text("earlier")
    Path("report.html").chmod(0o600)
    with hr.profile("."):
        version_at(versioned(1))
    (earlier,) = Path().glob("report_before_*.html")
    assert earlier.read_text() == "earlier" != Path("report.html").read_text()
    assert mode_of(earlier) == mode_of("report.html") == 0o600
