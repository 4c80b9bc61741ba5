"""LiteLLM's proxy, from PyPI, in an environment of its own, with no database."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.load import KEY
from tests.support.postgres import free_port
from tests.support.processes import Process, wait_until

REQUIREMENT = "litellm[proxy]==1.108.22"
_ROOT = Path(__file__).parents[1]
# It would otherwise fetch these from the internet.
_LOCAL = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


def _install() -> Path:
    home, uv = _ROOT / ".tools/litellm", _ROOT / "scripts/uv"
    subprocess.run([uv, "venv", "--quiet", "--allow-existing", home], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", home, REQUIREMENT], check=True)
    return home / "bin/litellm"


@contextmanager
def running_litellm(folder: Path, upstream_url: str):
    """Gives its base URL."""
    model = {"model": "openai/gpt-4o-mini", "api_key": "x", "api_base": f"{upstream_url}/v1"}
    config = {
        "model_list": [{"model_name": "gpt-4o-mini", "litellm_params": model}],
        "general_settings": {"master_key": KEY},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    port = free_port()
    arguments = ["--config", folder / "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]
    env = os.environ | {f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL}
    litellm = Process(folder / "litellm", arguments, env, [_install()])

    def is_listening() -> bool:
        assert litellm.process.poll() is None, litellm.output()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    try:
        wait_until(is_listening, seconds=180, every=0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        litellm.stop()
