"""A host that Triton cannot run on is told why."""

import sysconfig

import pytest

from stretto.kernels.toolchain import check_toolchain


def test_each_lack_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sysconfig.get_config_vars(), "INCLUDEPY", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(RuntimeError, match=r"capability 6\.1, and the kernels need 7\.5"):
        check_toolchain((6, 1))
    with pytest.raises(RuntimeError, match="Install gcc"):
        check_toolchain((7, 5))
    (tmp_path / "gcc").touch(0o755)
    with pytest.raises(RuntimeError, match=r"Python\.h.*python3\.\d+-dev"):
        check_toolchain((7, 5))
    (tmp_path / "Python.h").touch()
    check_toolchain((7, 5))
