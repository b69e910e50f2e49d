"""Building programs against the installed package, as a user of the Graph Engine API would."""

import os
import subprocess

import headrace as hr


def build(source, program, library, *flags):
    folder = hr.get_library_dir()
    strict = ["-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{hr.get_include()}"]
    command = ["g++", *strict, *flags, source, "-o", program, f"-L{folder}", f"-l{library}"]
    subprocess.run([*command, f"-Wl,-rpath,{folder}"], check=True)
    return program


def run(*command, cwd, status=0, **environment):
    environment = {**os.environ, "XDG_CACHE_HOME": str(cwd / "user cache"), **environment}
    done = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stderr
    return done
