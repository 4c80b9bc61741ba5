"""Installs a released version, with the dependencies that it had locked."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

# One commit for each released version of the format.
RELEASES = ["939b46d", "ad2581f"]
ROOT = Path(__file__).parents[2]


def installed(commit):
    """Return its folder, which is kept for later runs."""
    folder = ROOT / ".tools" / "releases" / commit
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "installed").exists():
            _install(commit, folder)
    return folder


def _install(commit, folder):
    source = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if source.returncode:
        raise LookupError(f"the commit {commit} is not in this checkout")
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x"], input=source.stdout, cwd=folder, check=True)
    uv = shutil.which("uv") or ROOT / ".tools" / "bin" / "uv"
    options = ["--quiet", "--frozen", "--no-dev", "--no-editable", "--compile-bytecode"]
    # With no npm on the path, its dashboard is not built.
    env = os.environ | {"PATH": "", "UV_PROJECT_ENVIRONMENT": ".venv", "VIRTUAL_ENV": ""}
    subprocess.run(
        [uv, "sync", *options, "--python", sys.executable], cwd=folder, env=env, check=True
    )
    (folder / "installed").touch()
