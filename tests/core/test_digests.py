from hashlib import sha256

import pytest

from meterbook.core.digests import secret_digest


@pytest.mark.parametrize(
    ("secret", "raw"), [("sk-é", b"sk-\xc3\xa9"), ("sk-\udcff", b"sk-\xff"), ("sk-\ud800", b"sk-?")]
)
def test_text_a_headers_raw_bytes_and_half_a_pair_each_have_a_fixed_digest(secret, raw):
    assert secret_digest(secret) == sha256(raw).hexdigest()
