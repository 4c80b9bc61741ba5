"""The memory that `meterbook up` keeps while nobody calls."""

import asyncio
import json
import tempfile
from pathlib import Path

from bench.load import Provider, call_for
from bench.node import peak_mib
from meterbook.core.system.settings import Settings
from tests.support.processes import Process, environment


async def memory_mib(program: list[str]) -> float:
    """Of all its processes, 15 seconds after one call that the catalogue prices."""
    mock = await asyncio.start_server(Provider().answer, "127.0.0.1", 0)
    base_url = f"http://127.0.0.1:{mock.sockets[0].getsockname()[1]}"
    with tempfile.TemporaryDirectory(prefix="meterbook-bench-") as name:
        upstreams = [{"name": "openai", "protocol": "openai", "base_url": base_url}]
        (config := Path(name) / "proxy.yaml").write_text(json.dumps({"upstreams": upstreams}))
        ports = ["--listen", "127.0.0.1:0", "--proxy-listen", "127.0.0.1:0"]
        env = environment(Settings(data=f"{name}/data", catalogue_url="none"))
        up = Process(Path(name) / "out", ["up", "--config", config, *ports], env, program, True)
        try:
            await call_for(up.printed(r"(http://\S+/openai)"), 0, False)
            await asyncio.sleep(15)
            return peak_mib(up.process.pid, "VmRSS")
        finally:
            up.stop()
            await asyncio.sleep(0.1)  # for the mock to see its connection close
