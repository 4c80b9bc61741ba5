"""Signs calls to Bedrock with SigV4. A signature covers the host, so a caller's cannot be used."""

import re
from collections.abc import MutableMapping
from os import environ
from urllib.parse import urlsplit

from meterbook.core.errors import BadInput
from meterbook.protocols.body import Body

_REGION_IN_HOST = re.compile(r"bedrock[\w-]*\.([a-z]{2}(?:-[a-z]+)+-\d)\.")
_SERVICE_IN_HOST = re.compile(r"bedrock-(mantle|runtime)\b")
_MANTLE = "bedrock-mantle"
_ACCESS_KEY = re.compile(r"AWS4-HMAC-SHA256\s+Credential=([^/]+)/")
_CALLERS_SIGNATURE = ("authorization", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")


class NotSigned(OSError):
    pass


class Signer:
    """Uses the credentials that any AWS tool would: variables, a profile or the machine's role."""

    def __init__(self, upstream_name: str, base_url: str, region: str | None) -> None:
        try:
            from botocore.session import Session
        except ImportError:
            needs = "needs the extra `bedrock`: in a clone, pip install '.[bedrock]'"
            raise BadInput(f"upstream {upstream_name}: the protocol bedrock {needs}") from None
        in_host = _REGION_IN_HOST.search(base_url)
        self._session, self._region = Session(), region or (in_host[1] if in_host else None)

    def sign(self, method: str, url: str, headers: MutableMapping[str, str], body: Body) -> None:
        """This can wait for the network, when credentials are fetched or renewed."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            region = (
                self._region
                or environ.get("AWS_REGION")
                or self._session.get_config_variable("region")
            )
            if not region:
                raise NotSigned("the upstream needs a `region`")
            if (credentials := self._session.get_credentials()) is None:
                raise NotSigned("no AWS credentials were found")
            for name in _CALLERS_SIGNATURE:
                headers.pop(name, None)
            # AWS refuses a header of its own that the signature does not cover.
            covered = {
                n: v for n, v in headers.items() if n.lower().startswith(("x-amz", "content-type"))
            }
            request = AWSRequest(method, url, covered, bytes(body))
            SigV4Auth(credentials.get_frozen_credentials(), _service_of(url), region).add_auth(
                request
            )
        except (BotoCoreError, ClientError) as error:
            raise NotSigned(type(error).__name__) from None
        headers.update(request.headers.items())


def _service_of(url: str) -> str:
    """Behind a host that names neither service, the path tells which one it is."""
    parts = urlsplit(url)
    if named := _SERVICE_IN_HOST.search(parts.hostname or ""):
        return _MANTLE if named[1] == "mantle" else "bedrock"
    return _MANTLE if parts.path.startswith(("/anthropic/", "/v1/")) else "bedrock"


def access_key_in(authorization: str) -> str | None:
    """The part of a signature that stays the same from call to call, and so names the caller."""
    found = _ACCESS_KEY.match(authorization)
    return found[1] if found else None
