"""Finds Chromium. Run by itself, it fails if there is none."""

import os
import shutil
import sys

_NAMES = (
    # The same engine with no window around it, which takes far less CPU for each page.
    os.environ.get("CHROMIUM", "chromium-headless-shell"),
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)


def find_chromium():
    return next(filter(None, map(shutil.which, _NAMES)), None)


if __name__ == "__main__":
    sys.exit(find_chromium() is None)
