"""Installs the package as a user would, into a clean virtual environment outside the checkout."""

import json
import subprocess
import sys
import zipfile

import eadem
import pytest
from support import cli
from support.binaries import run
from support.paths import ROOT

pytestmark = pytest.mark.full

QUESTION = "What is the capital of France?"
SCRIPT = f"""
import json, sys, eadem
assert eadem.__file__.startswith(sys.prefix)
print(json.dumps(eadem.Engine(sys.argv[1]).chat({QUESTION!r}, temperature=0, seed=1, max_tokens=16).record))
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Of the working tree, since that is what the other tests have built."""
    folder = tmp_path_factory.mktemp("repository")
    git = ["git", "--git-dir", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run(*git, "init", "--bare", folder=folder)
    run(*git, "--work-tree", ROOT, "add", "--all", folder=ROOT)
    run(*git, "--work-tree", ROOT, "commit", "--no-gpg-sign", "-m", "All", folder=ROOT)
    return folder


def check_install(source, folder, model):
    """The package and the command that it installs give this build's record."""
    programs = folder / "venv" / "bin"
    run(sys.executable, "-m", "venv", folder / "venv", folder=folder)
    run(programs / "pip", "install", source, folder=folder)
    flags = ["-p", QUESTION, "--temp", "0", "--seed", "1", "-n", "16"]
    expected = cli.record(model, *flags) | {"stats": None}
    assert "Paris" in expected["text"]
    for command in (
        [programs / "python", "-c", SCRIPT, model],
        [programs / "eadem", "run", model, "--json", *flags],
    ):
        assert json.loads(run(*command, folder=folder)) | {"stats": None} == expected
    return programs


def test_a_wheel_generates_text_and_is_typed(repository, smol, tmp_path):
    """It is built from a source archive of a clone, so a file that either lacks fails the one build."""
    run("git", "clone", repository, tmp_path / "clone")
    run(sys.executable, "-m", "build", "--outdir", tmp_path, tmp_path / "clone", folder=tmp_path)
    stem = f"eadem-{eadem.__version__}"
    (wheel,) = tmp_path.glob(f"{stem}-cp311-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if not name.startswith(f"{stem}.dist-info/")}
    sources = {f"eadem/{path.name}" for path in (ROOT / "python" / "eadem").glob("*.*")}
    assert names == {*sources, "eadem/_native.abi3.so", f"{stem}.data/scripts/eadem"}
    programs = check_install(wheel, tmp_path, smol)

    (tmp_path / "user.py").write_text(
        "import eadem\n"
        "engine = eadem.Engine('model')\n"
        "text: str = engine.rollout(['a', [1, 2]], 4, temperature=0.7)[0].text\n"
        "engine.chat('hi', temprature=1)\n"
    )
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--python-executable",
        programs / "python",
        "user.py",
    ]
    errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600).stdout
    assert errors.startswith('user.py:4: error: Unexpected keyword argument "temprature"')
    assert "Found 1 error" in errors


def test_pip_takes_the_package_from_git(repository, tmp_path):
    """Up to the compiling, which the test above does from the same files."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--no-deps", "--report", "-"]
    (package,) = json.loads(run(*pip, f"git+file://{repository}", folder=tmp_path))["install"]
    assert (package["metadata"]["name"], package["metadata"]["version"]) == ("eadem", eadem.__version__)
