"""A line or a file that is no message costs only itself."""

import json
import subprocess
import sys

import numpy as np
import pytest


@pytest.fixture
def write_flow(tmp_path):
    def write(function="builtins:len", inputs=("x",), **options):
        node = {"name": "n", "python": function, "inputs": inputs, **options}
        flow = {"version": 1, "inputs": inputs, "nodes": [node], "outputs": ["n"]}
        (tmp_path / "f.json").write_text(json.dumps(flow))

    write()
    return write


@pytest.fixture
def run(command, write_flow):
    def run(*arguments, **options):
        done = command("run", "f.json", "--json", *arguments, **options)
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    return run


def test_other_fields_are_passed_over(run):
    text = '{"id": 7, "x": "abc", "more": {"tags": [null]}}\n'
    assert run("--as=json", stdin=text) == ([{"id": 1, "values": [3]}], "")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"x": "cut', "not valid JSON: parse error at column 11:"),
        (b"[", "put each message on one line"),
        (b'{"X": "a"}', 'it has no "x", only "X"'),
        (b'{"x": null}', '"x": expected a string'),
        (b'{"x": [[1], []]}', "equally long, but found []"),
        (b'{"x": [1, null]}', "but found null"),
        (b'{"x": [1, "1.5"]}', "strings are mixed with numbers"),
        (b"[18446744073709551615]", "too large for int64"),
        (b'"caf\xe9"', "not UTF-8"),
        (b'"a"\0\0"b"', "it has a NUL byte"),
    ],
)
def test_a_bad_line_keeps_its_place(tmp_path, run, line, message):
    (tmp_path / "in.jsonl").write_bytes(b'"a"\n\n' + line + b'\n"abc"\n5\n' + line)
    results, errors = run("in.jsonl", status=1)
    assert [result["id"] for result in results] == [1, 2, 3, 4, 5]
    assert [result.get("values") for result in results] == [[1], None, [3], None, None]
    assert '"in.jsonl": line 3: ' in results[1]["error"] and message in results[1]["error"]
    assert "failed on message 4" in results[3]["error"]
    assert "line 3" in errors and "line 6" in errors and "3 messages failed" in errors


def test_a_nul_in_the_first_line_costs_a_file_of_json_only_that_line(tmp_path, run):
    for name in ["in.jsonl", "binary"]:
        (tmp_path / name).write_bytes(b'"\0"\n"a"\n"abc"\n')
    results, _ = run("in.jsonl", "binary", status=1)
    assert [result.get("values") for result in results] == [None, [1], [3], None]
    assert '"in.jsonl": line 1: ' in results[0]["error"]


def test_a_window_lists_the_ids_that_are_printed(run, write_flow):
    write_flow(window={"size": 2})
    results, _ = run("--as=json", stdin='"a"\n{\n"b"\n', status=1)
    assert [(result["id"], result.get("ids")) for result in results] == [(2, None), (3, [1, 3])]


def test_bad_lines_of_text_and_bad_files(tmp_path, run):
    (tmp_path / "latin.txt").write_bytes(b"caf\xe9\ntea\n")
    (tmp_path / "wide.txt").write_text("one\ntwo\n", "utf-16")
    (tmp_path / "cut.npy").write_bytes(b"\x93NUMPY")
    (tmp_path / "folder").mkdir()
    np.save(tmp_path / "good.npy", np.zeros(5))
    results, errors = run("latin.txt", "wide.txt", "cut.npy", "folder", "good.npy", status=1)
    assert [result.get("values") for result in results] == [None, [3], None, None, None, [5]]
    for part in ['"latin.txt": line 1', '"wide.txt": it is UTF-16', '"cut.npy"']:
        assert part in errors
    assert '"folder": it is a folder; name its files' in errors


def test_a_bad_line_is_answered_while_the_pipe_is_open(tmp_path, write_flow):
    run = [sys.executable, "-m", "headrace", "run", "f.json", "--as=json"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(run, cwd=tmp_path, text=True, **pipes) as process:
        for line, answer in [("{", "1\t(failed)"), ('"ab"', "2\t2"), ("}", "3\t(failed)")]:
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == answer + "\n"
    assert process.returncode == 1
