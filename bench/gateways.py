"""Other gateways before the mock provider. Each gives its URL and the headers that it needs."""

import json
import os
from contextlib import contextmanager
from pathlib import Path

from bench.load import KEY
from tests.support.postgres import free_port
from tests.support.services import running

# It would otherwise try to fetch these.
_LOCAL = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


@contextmanager
def litellm(folder: Path, upstream_url: str):
    """With one worker, and no database."""
    model = {"model": "openai/gpt-4o-mini", "api_key": "x", "api_base": f"{upstream_url}/v1"}
    config = {
        "model_list": [{"model_name": "gpt-4o-mini", "litellm_params": model}],
        "general_settings": {"master_key": KEY},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    port = free_port()
    arguments = ["--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]
    env = os.environ | {f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL}
    with running([os.environ["LITELLM"], *arguments], port, env=env, cwd=folder):
        yield f"http://127.0.0.1:{port}", {}


@contextmanager
def portkey(folder: Path, upstream_url: str):
    """Its open gateway keeps no record of calls."""
    port, env = free_port(), os.environ | {"NODE_ENV": "production"}
    headers = {"x-portkey-provider": "openai", "x-portkey-custom-host": f"{upstream_url}/v1"}
    with running(
        [os.environ["PORTKEY"], f"--port={port}", "--headless"], port, env=env, cwd=folder
    ):
        yield f"http://127.0.0.1:{port}", headers


GATEWAYS = {"LiteLLM": litellm, "Portkey": portkey}
