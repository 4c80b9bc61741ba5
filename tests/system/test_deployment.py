import json
import re
import subprocess
from pathlib import Path

import yaml

from meterbook.core.times import duration_seconds
from meterbook.proxy.config import Config
from meterbook.proxy.status import metrics_of
from meterbook.proxy.tally import Tally
from meterbook.proxy.workers import Health
from meterbook.transport.outbox.event_queue import Metrics
from tests.support.services import program

RULES = Path(__file__).parents[2] / "deploy/alerts.yaml"


def test_the_unit_has_a_home_that_it_may_read_and_waits_for_a_proxys_calls():
    unit = (Path(__file__).parents[2] / "deploy/meterbook.service").read_text()

    (state_directory,) = re.findall(r"^StateDirectory=(.+)", unit, re.MULTILINE)

    assert f"Environment=HOME=/var/lib/{state_directory}" in unit.splitlines()
    (seconds,) = re.findall(r"^TimeoutStopSec=(.+)", unit, re.MULTILINE)
    assert int(seconds) > duration_seconds(Config().shutdown_timeout)


def test_every_alert_is_on_a_metric_that_exists(open_with):
    rules = yaml.safe_load(RULES.read_text())
    served = open_with(backup_dir="backups").client.get("/metrics").text
    own = Metrics()
    served += metrics_of(
        own.registry, {0: Health({}, own.figures(), {"u": Tally()}, {})}, 1
    ).decode()

    used = {
        name
        for rule in rules["groups"][0]["rules"]
        for name in re.findall(r"\w+_\w+", rule["expr"])
    }

    assert len(used) == 14
    assert used <= set(re.findall(r"^\w+", served, re.MULTILINE))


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
        'proxy_errors_total{kind="auth"}': "0+1",
        "proxy_calls_total": "0+4",
    }
    series = [
        {"series": name, "values": f"{first if '+' in first else first + '+0'}x70"}
        for name, first in faults.items()
    ]
    firing = {"expr": 'count(ALERTS{alertstate="firing"})', "eval_time": "70m"}
    case = {"interval": "1m", "input_series": series}
    case["promql_expr_test"] = [firing | {"exp_samples": [{"value": 11}]}]
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))

    subprocess.run([program("promtool"), "test", "rules", tmp_path / "test.yml"], check=True)
