"""The Helm chart. No pod of it is run."""

import json
import os
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import pytest
import trustme
import yaml

from meterbook.core.system.settings import load_settings
from meterbook.proxy.config import read_config
from tests.support.manual import ROOT, blocks
from tests.support.postgres import free_port
from tests.support.processes import wait_until
from tests.support.services import program, running

CHART = ROOT / "deploy/helm/meterbook"
VALUES = blocks("production.md", "Kubernetes", "yaml")[0]


def helm(*arguments, values="", **options):
    command = [program("helm"), *arguments, CHART, "--values", "-"]
    return subprocess.run(command, input=values, capture_output=True, text=True, **options)


def rendered(values=""):
    ran = helm("template", "m", values=values)
    assert ran.returncode == 0, ran.stderr
    return {(d["kind"], d["metadata"]["name"]): d for d in yaml.safe_load_all(ran.stdout) if d}


def pod_behind(objects, service):
    spec = objects["Service", service]["spec"]
    templates = [d["spec"]["template"] for (kind, _), d in objects.items() if kind == "StatefulSet"]
    (pod,) = (each["spec"] for each in templates if each["metadata"]["labels"] == spec["selector"])
    assert spec["ports"][0]["targetPort"] in [
        port["name"] for port in pod["containers"][0]["ports"]
    ]
    return pod


def test_by_default_one_pod_runs_both():
    objects = rendered()

    pod = pod_behind(objects, "m-proxy")

    assert pod == pod_behind(objects, "m-server")
    assert (pod["containers"][0]["args"][0], pod["terminationGracePeriodSeconds"]) == ("up", 360)
    assert "several servers need" in helm("template", "m", values="server: {replicas: 2}").stderr


def test_the_manuals_values_give_settings_that_the_programs_accept(monkeypatch, tmp_path):
    values = yaml.safe_load(VALUES)
    values["settings"] |= {"backlog_max": 20_000_000, "key_sign_in": True}
    values["proxy"]["config"]["events"] = {"wal_max_bytes": 2**30}
    values["proxy"]["envSecret"] = "azure"
    objects = rendered(json.dumps(values))
    server, proxy = (pod_behind(objects, f"m-{n}")["containers"][0] for n in ("server", "proxy"))
    monkeypatch.setattr(os, "environ", {v["name"]: v.get("value", "") for v in server["env"]})
    (tmp_path / "p.yaml").write_text(objects["ConfigMap", "m-proxy"]["data"]["proxy.yaml"])

    settings, config = load_settings(), read_config(tmp_path / "p.yaml")

    assert (settings.timezone, settings.backlog_max) == ("Europe/Berlin", 20_000_000)
    assert (config.require_keys, config.shutdown_timeout) == (True, "300s")
    assert (config.events.collector_url, config.listen.host) == ("http://m-server:27300", "0.0.0.0")
    assert (server["args"][0], proxy["args"][0]) == ("serve", "proxy")
    assert [each["envFrom"] for each in (server, proxy)] == [
        [{"secretRef": {"name": name}}] for name in ("meterbook", "azure")
    ]
    assert {m["mountPath"] for m in proxy["volumeMounts"]} == {"/data", "/tmp", "/config", "/keys"}


def test_a_real_api_server_accepts_both_arrangements(tmp_path):
    def is_ready():
        with suppress(httpx2.TransportError):
            return api.get("/readyz").is_success

    if not (given := os.environ.get("TEST_KUBERNETES")):
        pytest.skip("set TEST_KUBERNETES to a folder that has kube-apiserver and etcd")
    store, peers, port = free_port(), free_port(), free_port()
    stored, url = f"http://127.0.0.1:{store}", f"https://127.0.0.1:{port}"
    trustme.CA().private_key_pem.write_to_path(tmp_path / "key")
    (tmp_path / "tokens").write_text("secret,admin,1,system:masters\n")
    etcd = [Path(given, "etcd"), f"--listen-client-urls={stored}", "--unsafe-no-fsync"]
    etcd += [f"--advertise-client-urls={stored}", f"--listen-peer-urls=http://127.0.0.1:{peers}"]
    kube = [Path(given, "kube-apiserver"), f"--etcd-servers={stored}", f"--secure-port={port}"]
    kube += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--cert-dir=certs"]
    kube += ["--endpoint-reconciler-type=none", "--token-auth-file=tokens"]
    kube += ["--service-account-key-file=key", "--service-account-signing-key-file=key"]
    kube += [f"--service-account-issuer={url}", "--service-cluster-ip-range=10.0.0.0/24"]
    access = [f"--kube-apiserver={url}", "--kube-token=secret", "--kube-insecure-skip-tls-verify"]
    with ExitStack() as stack:
        stack.enter_context(running(etcd, store, cwd=tmp_path))
        stack.enter_context(running(kube, port, cwd=tmp_path))
        headers = {"Authorization": "Bearer secret"}
        api = stack.enter_context(httpx2.Client(base_url=url, verify=False, headers=headers))
        wait_until(is_ready, seconds=180, every=0.5)
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        space = {"metadata": {"name": "strict", "labels": labels}}
        api.post("/api/v1/namespaces", json=space).raise_for_status()

        env = os.environ | {"HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "none")}
        for name, values in (("one", ""), ("several", VALUES)):
            ran = helm("install", name, "--namespace=strict", *access, values=values, env=env)
            assert (ran.returncode, ran.stderr) == (0, "")
        sets = api.get("/apis/apps/v1/namespaces/strict/statefulsets").json()["items"]

    assert {each["metadata"]["name"]: each["spec"]["replicas"] for each in sets} == {
        "one-server": 1,
        "several-server": 1,
        "several-proxy": 2,
    }
