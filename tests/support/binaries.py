"""Runs build tools, and reads what they made."""

import os
import subprocess


def run(*command, folder=None, **variables):
    """Standard output of a command that must succeed, and that finds no Python module of the checkout."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=3600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def defined(path, *options):
    """The global symbols that a file defines. With --dynamic, they are NAME@@VERSION."""
    lines = run("nm", "--defined-only", "--extern-only", *options, path).splitlines()
    return {words[2] for words in map(str.split, lines) if len(words) == 3 and words[1] != "A"}


def dynamic(path, tag):
    """The values of a tag of the dynamic section, such as NEEDED."""
    lines = run("readelf", "--dynamic", path, LC_ALL="C").splitlines()
    return [line.partition("[")[2].removesuffix("]") for line in lines if f"({tag})" in line]


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}
