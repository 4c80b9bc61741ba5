import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import httpx2
import pytest
import yaml

from meterbook.proxy.outbox.metrics import Metrics
from tests.support.harness import call
from tests.support.postgres import free_port
from tests.support.processes import wait_until
from tests.support.services import program, running

RULES = Path(__file__).parents[2] / "deploy/alerts.yaml"


def test_the_unit_has_a_home_that_it_may_read():
    unit = (Path(__file__).parents[2] / "deploy/meterbook.service").read_text()

    (state_directory,) = re.findall(r"^StateDirectory=(.+)", unit, re.MULTILINE)

    assert f"Environment=HOME=/var/lib/{state_directory}" in unit.splitlines()


def test_every_alert_is_on_a_metric_that_exists(open_with):
    rules = yaml.safe_load(RULES.read_text())
    served = open_with(backup_dir="backups").client.get("/metrics").text

    used = {
        name
        for rule in rules["groups"][0]["rules"]
        for name in re.findall(r"\w+_\w+", rule["expr"])
    }

    assert len(used) == 12
    assert used <= {*re.findall(r"^\w+", served, re.MULTILINE), *Metrics().figures()}


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_real_prometheus_loads_the_rules_and_raises_an_alert(serve, tmp_path):
    def states():
        answer = httpx2.get(f"http://127.0.0.1:{port}/api/v1/rules")
        groups = answer.json()["data"]["groups"] if answer.is_success else []
        return {r["name"]: (r["health"], r["state"]) for group in groups for r in group["rules"]}

    prometheus, port, server = program("prometheus"), free_port(), serve()
    server.collect(call("a", at="2100-01-01T00:00:00Z"))
    targets = [{"targets": [server.url.removeprefix("http://")]}]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "meterbook", "static_configs": targets}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    options = ["--config.file=prometheus.yml", f"--web.listen-address=127.0.0.1:{port}"]

    with running([prometheus, *options, "--storage.tsdb.path=tsdb"], port, cwd=tmp_path):
        wait_until(lambda: states().get("MeterbookDeadLetters") == ("ok", "firing"), every=0.3)
        assert Counter(states().values()) == {("ok", "firing"): 1, ("ok", "inactive"): 9}


def test_each_rule_fires_on_its_fault(tmp_path):
    faults = {
        'up{job="meterbook"}': "0",
        "projector_lag_seconds": "121",
        "rollup_lag": "50001",
        "projector_dead_letters": "1",
        "ingest_events_rejected_total": "0+1",
        "archive_files_lost": "1",
        "booking_time_ahead_seconds": "3601",
        "backup_last_success_seconds": "-172800",
        "usage_events_dropped_total": "0+1",
        "usage_events_upload_failed_total": "0+1",
        "usage_events_upload_success_total": "5",
    }
    series = [
        {"series": name, "values": f"{first if '+' in first else first + '+0'}x70"}
        for name, first in faults.items()
    ]
    firing = {"expr": 'count(ALERTS{alertstate="firing"})', "eval_time": "70m"}
    case = {"interval": "1m", "input_series": series}
    case["promql_expr_test"] = [firing | {"exp_samples": [{"value": 10}]}]
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))

    subprocess.run([program("promtool"), "test", "rules", tmp_path / "test.yml"], check=True)
