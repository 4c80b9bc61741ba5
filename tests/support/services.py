"""Other programs, on loopback. Run as a module, it exits 1 if a program named is missing."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress

import pytest

from tests.support.manual import ROOT, replaced
from tests.support.postgres import free_port
from tests.support.processes import wait_until

TOOLS = ROOT / ".tools/services/bin"
AWS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "the-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def find(name):
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", str(TOOLS)]))


def program(name):
    return find(name) or pytest.skip(f"{name} is not installed")


@contextmanager
def running(command, port, **options):
    def answers():
        assert process.poll() is None, f"{command[0]} has ended"
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options) as process:
        try:
            wait_until(answers)
            yield process
        finally:
            process.kill()


def nginx(folder, ports):
    """The command that runs the shipped configuration, with other ports in place of its own."""
    shipped = (ROOT / "deploy/nginx.conf").read_text()
    included = replaced(shipped, {f":{usual}": f":{port}" for usual, port in ports.items()})
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid pid; error_log errors; events {}\n"
        f"http {{ access_log off; {folders}\n{included}}}"
    )
    return [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "errors"]


@contextmanager
def pgbouncer(postgres):
    """Gives its port. It resets a connection after each transaction, so no state survives."""
    port = free_port()
    (postgres.folder / "users").write_text('"test" ""\n')
    (config := postgres.folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = trust\nauth_file = {postgres.folder}/users\npool_mode = transaction\n"
        "server_round_robin = 1\nserver_reset_query_always = 1\n"
    )
    with running([program("pgbouncer"), config], port, user=postgres.user, cwd=postgres.folder):
        yield port


@contextmanager
def s3_server():
    """SeaweedFS, with the bucket `books`. Gives the variables that a client needs."""
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    url = f"http://127.0.0.1:{ports['s3.port']}"

    def takes_a_file():
        with suppress(BotoCoreError, ClientError):
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket="books")
            return client.put_object(Bucket="books", Key="ready", Body=b"x" * 10_000)

    with tempfile.TemporaryDirectory(prefix="meterbook-s3-") as folder:
        command = [program("weed"), "server", "-s3", f"-dir={folder}", "-s3.port.iceberg=0"]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=16", "-volume.minFreeSpace=0"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        with running(command, ports["s3.port"], env=os.environ | AWS, cwd=folder):
            client = boto3.client(
                "s3",
                "us-east-1",
                endpoint_url=url,
                aws_access_key_id=AWS["AWS_ACCESS_KEY_ID"],
                aws_secret_access_key=AWS["AWS_SECRET_ACCESS_KEY"],
            )
            wait_until(takes_a_file, every=0.2)
            client.close()
            yield AWS | {"AWS_ENDPOINT_URL": url}


if __name__ == "__main__":
    sys.exit(not all(map(find, sys.argv[1:])))
