"""Where files are kept: in a folder, or under a prefix in S3."""

import shutil
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from hashlib import md5
from pathlib import Path
from typing import Any

from meterbook.core.errors import BadInput, Unavailable
from meterbook.core.text import describe


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.path / name)

    def names(self) -> list[str]:
        return sorted(path.name for path in self.path.glob("*"))

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except OSError:
            return None

    def remove(self, name: str) -> None:
        """With all that is in it."""
        shutil.rmtree(self.path / name)


class Bucket:
    """The server, the region and the credentials come from the usual `AWS_*` variables."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._bucket, _, prefix = self._url.removeprefix("s3://").partition("/")
        self._prefix = prefix and f"{prefix}/"
        if not self._bucket:
            raise BadInput(f"{url}: write it like s3://BUCKET/PREFIX")
        _client()

    def __str__(self) -> str:
        return self._url

    def __truediv__(self, name: str) -> "Bucket":
        return Bucket(f"{self._url}/{name}")

    def names(self) -> list[str]:
        return sorted({name.partition("/")[0] for name in self.sizes()})

    def sizes(self) -> dict[str, int]:
        """Of every file, at any depth."""
        with self._calling() as s3:
            pages = s3.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix
            )
            files = (file for page in pages for file in page.get("Contents", ()))
            return {file["Key"].removeprefix(self._prefix): file["Size"] for file in files}

    def read(self, name: str) -> bytes | None:
        with self._calling() as s3:
            try:
                return bytes(
                    s3.get_object(Bucket=self._bucket, Key=self._prefix + name)["Body"].read()
                )
            except s3.exceptions.NoSuchKey:
                return None

    def download(self, name: str, path: Path) -> bool:
        """Return whether there is such a file. `path` appears whole, or not at all."""
        with self._calling() as s3:
            try:
                s3.download_file(self._bucket, self._prefix + name, str(path))
            except s3.exceptions.ClientError as error:
                if error.response["Error"]["Code"] not in ("404", "NoSuchKey"):
                    raise
                return False
        return True

    def upload(self, path: Path, name: str) -> None:
        with self._calling() as s3:
            s3.upload_file(str(path), self._bucket, self._prefix + name)

    def remove(self, name: str) -> None:
        """With all that is under it."""
        with self._calling() as s3:
            for key in (*(f"{name}/{inner}" for inner in (self / name).sizes()), name):
                s3.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    @contextmanager
    def _calling(self) -> Iterator[Any]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield _client()
        except (Boto3Error, BotoCoreError, ClientError) as error:
            raise Unavailable(f"{self} cannot be used: {describe(error)}") from None


Place = Folder | Bucket


def place_at(given: str, relative_to: Path) -> Place:
    return (
        Bucket(given)
        if given.startswith("s3://")
        else Folder(relative_to / Path(given).expanduser())
    )


@cache
def _client() -> Any:
    try:
        import boto3
        from botocore.config import Config
    except ImportError:
        raise BadInput("S3 needs an extra: in a clone, pip install '.[s3]'") from None
    # Servers other than Amazon's often lack the newer checksums. Our own cover every file.
    checksums: Any = dict.fromkeys(
        ("request_checksum_calculation", "response_checksum_validation"), "when_required"
    )
    config = Config(connect_timeout=3, read_timeout=20, retries={"max_attempts": 1}, **checksums)
    client = boto3.session.Session().client("s3", config=config)
    for upload in ("PutObject", "UploadPart"):
        client.meta.events.register(f"before-call.s3.{upload}", _add_md5)
    return client


def _add_md5(params: dict[str, Any], **_: object) -> None:
    """A bucket with Object Lock refuses an upload with no checksum. Every server knows this one."""
    body, digest = params["body"], md5(usedforsecurity=False)
    start = body.tell()
    while chunk := body.read(2**20):
        digest.update(chunk)
    body.seek(start)
    params["headers"]["Content-MD5"] = b64encode(digest.digest()).decode()
