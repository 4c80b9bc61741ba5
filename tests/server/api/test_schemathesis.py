import subprocess
import sys
from pathlib import Path

from tests.support.harness import SERVICE_TOKEN, call


def test_no_request_made_from_our_openapi_document_gets_a_500(serve, cli, tmp_path):
    server = serve()
    server.collect(call("0", output_tokens=5, ttft_ms=1, latency_ms=2))

    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {SERVICE_TOKEN}", "--seed", "1"),
            *("--checks", "not_a_server_error,response_schema_conformance", "--phases", "fuzzing"),
            # The server would call whatever address was made up for a channel.
            *("--exclude-path", "/v1/channels/{channel_id}/test"),
            *("--exclude-path", "/v1/apply"),
            *("--exclude-name", "PUT /v1/channels/{channel_id}"),
            *("--max-examples", "12", "--suppress-health-check", "all"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert (done.returncode, "Tested: 0" in done.stdout) == (0, False), done.stdout
    assert [line for line in server.logs() if line["level"] == "error"] == []
    assert cli("verify").code == 0
