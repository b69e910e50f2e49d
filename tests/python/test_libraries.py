"""Fetching a library that the system lacks. `make check-install` does so with the real ones."""

import hashlib
import shutil
import subprocess

import pytest

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(trial C)
include({root}/cmake/libraries.cmake)
library(answer HEADER answer.h HAS ANSWER_VERSION_2 COMPILE answer.c URL {url} SHA256 {checksum})
add_executable(trial main.c)
target_link_libraries(trial lib::answer)
"""


@pytest.fixture
def build(root, tmp_path):
    (sources := tmp_path / "answer-2").mkdir()
    (sources / "answer.h").write_text("int answer(void);")
    (sources / "answer.c").write_text("int answer(void) { return 42; }")
    (tmp_path / "main.c").write_text("#include <answer.h>\nint main(void) { return answer(); }")
    shutil.make_archive(tmp_path / "answer", "gztar", tmp_path, "answer-2")
    archive = tmp_path / "answer.tar.gz"
    right = hashlib.sha256(archive.read_bytes()).hexdigest()

    def run(*options, url=f"file://{archive}", checksum=right):
        """Gives the program's answer, or else CMake's complaint."""
        (tmp_path / "CMakeLists.txt").write_text(
            PROJECT.format(root=root, url=url, checksum=checksum)
        )
        done = subprocess.run(
            ["cmake", "-GNinja", "-Bbuild", *options], cwd=tmp_path, capture_output=True, text=True
        )
        if done.returncode != 0:
            return " ".join(done.stderr.split())
        subprocess.run(["cmake", "--build", "build"], cwd=tmp_path, check=True)
        return subprocess.run([tmp_path / "build/trial"]).returncode

    return run


def test_it_is_downloaded_and_checked(build):
    assert "should have 0000" in build(checksum="0" * 64)
    assert build() == 42


def test_without_a_network_it_comes_from_a_folder(build, tmp_path):
    absent = "file:///absent/v2.tar.gz"
    assert "save that file as answer.tar.gz in a folder and set HEADRACE_SOURCES" in build(
        url=absent
    )
    assert "should have 0000" in build(
        f"-DHEADRACE_SOURCES={tmp_path}", url=absent, checksum="0" * 64
    )
    assert build(url=absent) == 42


@pytest.mark.parametrize(
    ("version", "allowed", "expected"), [(2, "ON", 7), (1, "ON", 42), (2, "OFF", 42)]
)
def test_the_systems_is_used_if_it_is_new_enough(build, tmp_path, version, allowed, expected):
    (system := tmp_path / "system/include").mkdir(parents=True)
    (system / "answer.h").write_text(f"#define ANSWER_VERSION_{version}\n#define answer() 7\n")
    assert (
        build(f"-DCMAKE_PREFIX_PATH={system.parent}", f"-DHEADRACE_SYSTEM_LIBRARIES={allowed}")
        == expected
    )
