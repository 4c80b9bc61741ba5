"""The project of a working folder: the repository that the folder is in."""

import re
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from meterbook.ingest.sources.fields import name

_ORIGIN = re.compile(r'^\s*\[remote "origin"\][^\[]*?^\s*url\s*=\s*(\S+)', re.MULTILINE)
# The path after the host, in a URL or in ssh's short form. A password comes before the host.
_HOSTED = re.compile(r"(?:(?!file:)\w+://[^/]+/|[^/:]{2,}:(?!//))/*([^?#]+?)(?:\.git)?/*")


def project_of(folder: str, roots: dict[str, str]) -> str | None:
    """`roots` has the folder that each name was given to, so that no other gets the same name."""
    with suppress(OSError, ValueError, RuntimeError):
        if (path := Path(folder)).is_absolute():
            path = path.resolve()
            if found := _repository_of(path):
                return _hosted_name(found[1]) or _own_name(found[0], roots)
            if path.is_dir():
                return _own_name(path, roots)
    # It is gone, or on another machine. A Windows path accepts both slashes.
    return name(PureWindowsPath(folder).name)


def _repository_of(path: Path) -> tuple[Path, Path] | None:
    """The main working folder, and git's own folder."""
    for root in (path, *path.parents):
        # A home folder may be a repository of settings, which is not every folder's project.
        if root != path and root in (Path.home().resolve(), root.parent):
            break
        if (git := root / ".git").is_dir():
            return root, git
        if git.is_file():
            git = root / git.read_text("utf-8").removeprefix("gitdir:").strip()
            if not (git / "commondir").is_file():  # a submodule
                return root, git
            git = (git / (git / "commondir").read_text("utf-8").strip()).resolve()
            return git.parent if git.name.startswith(".") else git, git
    return None


def _hosted_name(git: Path) -> str | None:
    """Such as `acme/api`, which is the same for every clone on every machine."""
    with suppress(OSError):
        origin = _ORIGIN.search((git / "config").read_text("utf-8", "replace"))
        if hosted := origin and _HOSTED.fullmatch(origin[1].strip('"')):
            return name("/".join(hosted[1].replace("/_git/", "/").split("/")[-2:]))
    return None


def _own_name(root: Path, roots: dict[str, str]) -> str | None:
    """The folder's name, with as many of the folders above it as tell it from an earlier one."""
    own = ascii(str(root))
    for depth in range(1, len(root.parts)):
        given = name("/".join(root.parts[-depth:]))
        if given and roots.setdefault(given, own) == own:
            return given
    return name(root.as_posix().encode(errors="replace").decode()) if root.name else None
