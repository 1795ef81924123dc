"""Stretto installed outside the checkout, without extras. Needs the package index."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import httpx
import pytest
from support.serving import ROUTE, decode

pytestmark = pytest.mark.full

ROOT = Path(__file__).parent.parent
PACKAGES = ("server", "engine", "models", "kernels")


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a new repository, so that a build leaves nothing in the checkout."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com")
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    [built] = folder.iterdir()
    return built


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """A new virtual environment. It borrows torch, which is gigabytes with CUDA, and no more."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=True, with_pip=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for package in distributions():
        if re.fullmatch("torch|triton|nvidia-.*|cuda-.*", package.name):
            for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(package.locate_file(top))
    return folder


def test_the_wheel_holds_every_file_of_the_packages_and_no_other(repository, wheel):
    wanted = {
        f"stretto/{name}" for name in run("git", "ls-files", *PACKAGES, cwd=repository).split()
    }
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    about = {name for name in names if ".dist-info/" in name}
    assert names - about == wanted
    assert {"LICENSE", "NOTICE"} <= {Path(name).name for name in about}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_serve_speaks(source, repository, wheel, environment, tmp_path):
    pip = environment / "bin/pip"
    run(pip, "uninstall", "--yes", "stretto")
    run(
        pip, "install", "--no-compile", wheel if source == "wheel" else f"git+{repository.as_uri()}"
    )
    assert "transformers" not in run(pip, "list")

    env = {name: v for name, v in os.environ.items() if not name.startswith(("PYTHON", "STRETTO"))}
    command = [environment / "bin/stretto", "serve", "--port", "0", "--voices", tmp_path / "voices"]
    options = {"cwd": tmp_path, "env": env, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as process:
        try:
            log = ""
            while not (ready := re.search("ready at (.*)", log)):
                line = process.stderr.readline()
                assert line, log
                log += line
            with httpx.Client(base_url=ready[1], timeout=120, trust_env=False) as client:
                # A number, a homograph and an unknown word, which each read a data file.
                text = "I read 25 pages about Zorblatt."
                for kind in ("mp3", "wav", "opus"):
                    reply = client.post(ROUTE, json={"input": text, "response_format": kind})
                    samples, rate = decode(reply.raise_for_status().content)
                    assert len(samples) > rate and samples.std() > 0.01
                assert "<html" in client.get("/").text
        finally:
            process.terminate()
        assert process.wait(60) == 0
