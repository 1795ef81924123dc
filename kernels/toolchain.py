"""What Triton needs of a host, checked first so that a lack is named in plain words."""

import os
import shutil
import sysconfig
from pathlib import Path

OLDEST_CARD = (7, 5)


def check_toolchain(capability: tuple[int, int]) -> None:
    """Triton builds a small C extension when it first runs."""
    if capability < OLDEST_CARD:
        raise RuntimeError(
            "This card has compute capability {}.{}, and the kernels need {}.{}: "
            "a T4, an RTX 20 or later.".format(*capability, *OLDEST_CARD)
        )
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        raise RuntimeError("Triton needs a C compiler. Install gcc, or name one in CC.")
    if not Path(sysconfig.get_config_var("INCLUDEPY"), "Python.h").exists():
        package = f"python{sysconfig.get_python_version()}-dev"
        raise RuntimeError(f"Triton needs Python.h. Install Python's headers, such as {package}.")
