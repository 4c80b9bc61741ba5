"""Builds the dashboard into the package: as a hook of the wheel's build, or run by itself."""

import shutil
import subprocess
import sys
from pathlib import Path

WEB = Path(__file__).parent / "web"
PAGE = Path(__file__).parent / "src/meterbook/server/api/static/index.html"


def build_dashboard() -> str | None:
    """Return why it could not be built, if so."""
    npm = shutil.which("npm")
    if npm is None:
        return "Node.js and npm are not installed"
    installed, wanted = WEB / "node_modules" / ".package-lock.json", WEB / "package-lock.json"
    is_current = installed.exists() and installed.stat().st_mtime >= wanted.stat().st_mtime
    if is_current and _is_built():
        return None
    for step in [["ci", "--include=dev"]] * (not is_current) + [["run", "build"]]:
        if subprocess.run([npm, *step, "--loglevel=warn"], cwd=WEB).returncode:
            return f"npm {' '.join(step)} failed; it needs Node.js 20.19 or later"
    return None


def _is_built() -> bool:
    sources = [*WEB.glob("*.*"), *(WEB / "src").rglob("*")]
    return PAGE.exists() and all(path.stat().st_mtime < PAGE.stat().st_mtime for path in sources)


if __name__ == "__main__":
    sys.exit(build_dashboard())
else:
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class DashboardHook(BuildHookInterface):
        def initialize(self, version: str, build_data: dict[str, object]) -> None:
            if problem := build_dashboard():
                self.app.display_warning(f"Installing without the dashboard: {problem}.")
