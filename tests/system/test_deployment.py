import re
from pathlib import Path

import yaml

from meterbook.proxy.outbox.metrics import Metrics


def test_the_unit_has_a_home_that_it_may_read():
    unit = (Path(__file__).parents[2] / "deploy/meterbook.service").read_text()

    (state_directory,) = re.findall(r"^StateDirectory=(.+)", unit, re.MULTILINE)

    assert f"Environment=HOME=/var/lib/{state_directory}" in unit.splitlines()


def test_every_alert_is_on_a_metric_that_exists(open_with):
    rules = yaml.safe_load((Path(__file__).parents[2] / "deploy/alerts.yaml").read_text())
    served = open_with(backup_dir="backups").client.get("/metrics").text

    used = {
        name
        for rule in rules["groups"][0]["rules"]
        for name in re.findall(r"\w+_\w+", rule["expr"])
    }

    assert len(used) == 12
    assert used <= {*re.findall(r"^\w+", served, re.MULTILINE), *Metrics().figures()}
