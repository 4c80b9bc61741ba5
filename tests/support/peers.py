"""Other people's programs, each named by a variable. They may call home, so they run offline."""

import json
import os
from contextlib import contextmanager
from pathlib import Path

import httpx2

from tests.ingest.sources.cpa import KEY
from tests.support.postgres import free_port
from tests.support.services import running


def why_not(*variables):
    """Why the programs that these name cannot be run, if so."""
    if missing := [name for name in variables if not os.environ.get(name)]:
        return f"{missing[0]} does not name the program"
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    return "there is a network; run this through scripts/offline" if routes else None


def _options(folder, **variables):
    folder.mkdir(parents=True, exist_ok=True)
    return {"cwd": folder, "env": {"PATH": os.environ["PATH"], "HOME": str(folder)} | variables}


@contextmanager
def cliproxyapi(folder, port, providers):
    config = providers | {
        "host": "127.0.0.1",
        "port": port,
        "auth-dir": str(folder / "auth"),
        "api-keys": ["client-ana", "client-bo"],
        "remote-management": {"secret-key": KEY, "disable-control-panel": True},
        "usage-statistics-enabled": True,
        "redis-usage-queue-retention-seconds": 3_600,
        "routing": {"strategy": "fill-first"},
        "disable-cooling": True,
    }
    options = _options(folder)
    (folder / "config.yaml").write_text(json.dumps(config))
    command = [os.environ["CLIPROXYAPI"], "-config", "config.yaml", "-local-model"]
    with running(command, port, **options) as process:
        yield process


@contextmanager
def keeper(folder, cpa_url):
    """Gives its process, and a client of its API. Its database is `app.db` in the folder."""
    port = free_port()
    options = _options(
        folder,
        CPA_BASE_URL=cpa_url,
        CPA_MANAGEMENT_KEY=KEY,
        REDIS_QUEUE_ADDR=cpa_url.removeprefix("http://"),
        APP_HOST="127.0.0.1",
        APP_PORT=str(port),
        AUTH_ENABLED="false",
        BACKUP_ENABLED="false",
        LOG_FILE_ENABLED="false",
        WORK_DIR=str(folder),
    )
    api = {"base_url": f"http://127.0.0.1:{port}/api/v1", "timeout": 120}
    with (
        running([os.environ["KEEPER"]], port, **options) as process,
        httpx2.Client(**api, headers={"X-CPA-Usage-Keeper-Request": "fetch"}) as client,
    ):
        yield process, client
