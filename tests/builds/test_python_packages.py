"""Each way to install goes into a clean environment, and runs outside the checkout."""

import json
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from building import ROOT, assert_needs_no_nvidia_library, run


def install(requirement):
    """Returns the new environment's command."""
    run(sys.executable, "-m", "venv", "--without-pip", "clean")
    run(sys.executable, "-m", "pip", "--python", "clean/bin/python", "install", "--no-compile", requirement)
    return Path("clean/bin/convnet").resolve()


def assert_runs_the_demo(command, **environment):
    assert float(re.search(r"held-out digits: ([\d.]+)%", run(command, "demo", **environment))[1]) >= 97


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The checkout's files as they stand, committed to a new repository."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m."]):
        run("git", "-C", folder, *words)
    return folder


@pytest.fixture(scope="module")
def sdist(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", folder, repository)
    return next(folder.iterdir())


def test_git(repository):
    assert_runs_the_demo(install(f"cuda-convnet3[demo] @ git+{repository.as_uri()}"))


def test_sdist(sdist):
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if name.endswith((".so", ".a", ".pyc"))]
    assert_runs_the_demo(install(f"{sdist}[demo]"))


def test_wheel_with_no_toolkit(sdist):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-cache-dir", sdist)
    (wheel,) = Path.cwd().glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"convnet/py.typed", "convnet/_core.pyi", "convnet/nets/demo.cfg"} <= set(names)
    assert not [name for name in names if not name.startswith(("convnet/", "cuda_convnet3-"))]

    toolkit = re.search(r"release (\d+)", run("nvcc", "--version"))[1] if shutil.which("nvcc") else None
    command = install(f"{wheel}[demo,cuda{toolkit}]" if toolkit else f"{wheel}[demo]")
    bare = {"PATH": "", "LD_LIBRARY_PATH": ""}
    assert_runs_the_demo(command, **bare)
    assert_needs_no_nvidia_library(*Path("clean").rglob("convnet/_core*.so"))
    if toolkit:
        assert Path(json.loads(run(command, "doctor", "--json", **bare))["cublas"]["file"]).is_relative_to(Path.cwd())
        script = "import convnet; convnet._core.cublas_file(); print(open('/proc/self/maps').read())"
        loaded = set(
            re.findall(r"/\S*/lib(?:cublas|cudart|nv)\S*", run(command.with_name("python"), "-c", script, **bare))
        )
        assert len(loaded) >= 2
        assert all(Path(file).is_relative_to(Path.cwd()) for file in loaded)
