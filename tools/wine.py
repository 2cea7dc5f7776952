"""Run Windows' Python under Wine, with pc3d installed in it. The first call sets everything up.

    python tools/wine.py -m pytest tests/io
    python tools/wine.py -m pc3d demo

This needs Wine, MinGW and micromamba. `make test-windows` installs the first two on Debian.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen

ROOT = Path(__file__).resolve().parents[1]
HOME = ROOT / ".venv/windows"
PYTHON, VERSION = HOME / "python", "3.12"
ENVIRONMENT = os.environ | {
    "WINEPREFIX": str(HOME / "wine"),
    "WINEPATH": f"Z:{PYTHON};Z:{PYTHON}/Scripts;Z:{PYTHON}/Library/bin",
    # Wine takes Microsoft's C library. Its debugger is off, because it would hide a crash's status.
    "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree,mshtml,winemenubuilder.exe,winedbg.exe=",
    "WINEDEBUG": "-all",
    "LC_ALL": "C.UTF-8",  # of the file names. Windows' programs still get code page 1252.
}
# pip reads the conditions of a dependency for the system that pip runs on, and so misses these.
WINDOWS_ONLY = "colorama", "tzdata"
EXTRAS = "dask", "open3d"
TEST_TOOLS = "onnx", "openpyxl", "pip", "pytest", "setuptools"

SITE_CUSTOMIZE = """import ctypes, sys, time, _winapi
sys.modules["_wmi"] = None  # Wine 8 lacks this, and CopyFile2
del _winapi.CopyFile2
time.time = lambda clock=time.time: clock() * 64 // 1 / 64  # Dask waits for Windows' coarse ticks
ctypes.windll.user32.GetDesktopWindow()  # if a child started the desktop, that would keep its pipes
"""
# Rust libraries such as lazrs need this function, which Wine 8 lacks too.
RANDOM_BYTES = """#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL ProcessPrng(PBYTE data, SIZE_T size) { return RtlGenRandom(data, size); }
"""


def run(*words: object) -> None:
    """Run a program, and exit if it fails. Python under Wine can print only to a pipe."""
    command = [*map(str, words)]
    with Popen(command, env=ENVIRONMENT, stdout=PIPE, stderr=STDOUT) as process:
        subprocess.run("cat", stdin=process.stdout)
    if process.returncode:
        sys.exit(process.returncode)


def install(requirements: list[str]) -> None:
    """Make a new Wine folder and a new Windows Python, and install pc3d from this checkout."""
    if not shutil.which("micromamba"):
        sys.exit("Install micromamba first. It fetches Windows' Python from conda-forge.")
    shutil.rmtree(HOME, ignore_errors=True)
    conda = "--platform", "win-64", "--override-channels", "--channel", "conda-forge"
    run("micromamba", "create", "--yes", "--quiet", *conda, "--prefix", PYTHON, f"python={VERSION}")
    shutil.rmtree(PYTHON / "lib", ignore_errors=True)  # Windows cannot tell it from `Lib`
    packages = PYTHON / "Lib/site-packages"
    wheels = "--platform=win_amd64", f"--python-version={VERSION}", "--only-binary=:all:"
    pip = "-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"
    run(sys.executable, *pip, *wheels, "--target", packages, *requirements)
    (packages / "sitecustomize.py").write_text(SITE_CUSTOMIZE)
    (source := HOME / "random_bytes.c").write_text(RANDOM_BYTES)
    run("x86_64-w64-mingw32-gcc", "-shared", "-o", PYTHON / "bcryptprimitives.dll", source)
    run("wine", "winecfg", "-v", "win10")
    offline = "--no-index", "--no-deps", "--no-build-isolation"
    run("wine", PYTHON / "python.exe", *pip, *offline, "--editable", f"Z:{ROOT}")


def main() -> None:
    """Install what pyproject.toml asks for, unless that has been done, and start Python."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [name for extra in EXTRAS for name in project["optional-dependencies"][extra]]
    requirements = [*project["dependencies"], *extras, *WINDOWS_ONLY, *TEST_TOOLS]
    installed, wanted = HOME / "installed.txt", "\n".join([*requirements, SITE_CUSTOMIZE])
    if not installed.exists() or installed.read_text() != wanted:
        install(requirements)
        installed.write_text(wanted)
    run("wine", PYTHON / "python.exe", *sys.argv[1:])


if __name__ == "__main__":
    main()
