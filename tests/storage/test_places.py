from base64 import b64encode
from contextlib import closing
from hashlib import md5

from meterbook.storage import places
from tests.support.services import AWS
from tests.support.upstream import Reply, Upstream


def test_every_upload_has_the_checksum_that_object_lock_needs(monkeypatch, tmp_path):
    answer = Reply([b"<Result><UploadId>1</UploadId></Result>"], 200, "text/xml", {"ETag": "1"})
    with closing(Upstream()) as s3:
        for name, value in (AWS | {"AWS_ENDPOINT_URL": s3.url}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(places, "_client", places._client.__wrapped__)
        s3.replies += [answer] * 5
        for size in (10, 9 * 2**20):  # the second goes in two parts
            (tmp_path / "file").write_bytes(b"x" * size)
            places.Bucket("s3://books/a").upload(tmp_path / "file", "file")

    uploads = [seen for seen in s3.seen if seen.method == "PUT"]
    assert sorted(len(seen.body) for seen in uploads) == [10, 2**20, 8 * 2**20]
    for seen in uploads:
        assert seen.headers["Content-MD5"] == b64encode(md5(seen.body).digest()).decode()
