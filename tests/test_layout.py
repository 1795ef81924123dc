"""Imports run one way, and the core needs little."""

import ast
import os
import re
import subprocess
import sys
import sysconfig
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

import stretto.engine

ROOT = Path(__file__).parent.parent
ORDER = ["server", "engine", "models", "kernels"]
POLICY = ["scheduler", "sequence", "table", "deadlines", "playback", "guard", "costs", "plans"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", ORDER)
def test_imports_run_one_way(part):
    used = {name for path in (ROOT / part).rglob("*.py") for name in imports(path)}
    parts = {name.split(".")[1] for name in used if name.startswith("stretto.")}
    assert part in parts
    assert parts <= set(ORDER[ORDER.index(part) :])


def test_the_server_uses_only_what_the_engine_exports():
    used = {name for path in (ROOT / "server").rglob("*.py") for name in imports(path)}
    ours = {name.removeprefix("stretto.engine.") for name in used if "stretto.engine" in name}
    assert "Engine" in ours and ours <= set(stretto.engine.__all__)


def test_python_started_in_the_checkout_finds_the_kernels_package_of_transformers():
    installed = PathFinder.find_spec("kernels", [sysconfig.get_path("purelib")])
    found = PathFinder.find_spec("kernels", [str(ROOT), *sys.path])
    assert found.origin == (installed and installed.origin)


def test_the_gpu_check_needs_none_of_the_servers_packages():
    script = """
import glob, sys, pytest
sys.modules.update(dict.fromkeys(["av", "cachetools", "fastapi", "rapidfuzz", "soundfile", "soxr"]))
sys.path[:0] = ["benchmarks", "tests"]
import device
files = ["tests/test_kernels", *glob.glob("tests/test_*/test_gpu*.py")]
sys.exit(pytest.main(["--collect-only", "-qq", "-m", "gpu", *files]))
"""
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run([sys.executable, "-P", "-c", script], cwd=ROOT, env=environment, check=True)


def test_no_test_imports_another():
    used = {name for path in (ROOT / "tests").rglob("*.py") for name in imports(path)}
    assert "support.standins.run" in used and not any(name.startswith("test_") for name in used)


def test_the_engine_names_no_model():
    for path in (ROOT / "engine").rglob("*.py"):
        assert not re.search("starter|sovits|t2s|cosyvoice|gepard", path.read_text(), re.I), path


def test_policy_has_no_tensors():
    used = {name for file in POLICY for name in imports(ROOT / f"engine/{file}.py")}
    assert "numpy" in used
    assert not any(name.startswith(("torch", "stretto.engine.device")) for name in used)


def test_the_engine_and_the_networks_import_with_torch_and_numpy_alone():
    script = """
import sys, numpy, torch
before = {name.partition(".")[0] for name in sys.modules}
import stretto.engine, stretto.models.starter.model, stretto.models.gpt_sovits.loading
added = {name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names
assert added == {"stretto"}, added
"""
    subprocess.run([sys.executable, "-P", "-c", script], check=True)
