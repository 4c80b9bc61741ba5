"""Amazon Bedrock's runtime API."""

from meterbook.protocols.bedrock.replies import ConverseReader, InvokeReader
from meterbook.protocols.protocol import Protocol, Refusal, Route

_ERROR_TYPES = {
    401: "UnrecognizedClientException",
    402: "ServiceQuotaExceededException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
}


def _error_body(refusal: Refusal) -> object:
    usual = "ServiceUnavailableException" if refusal.status >= 500 else "ValidationException"
    return {"__type": _ERROR_TYPES.get(refusal.status, usual), "message": refusal.message}


PROTOCOL = Protocol(
    name="bedrock",
    routes=(
        Route("/model/.+/converse(?:-stream)?", ConverseReader, generates=True, is_ambiguous=True),
        Route(
            "/model/.+/invoke(?:-with-response-stream)?",
            InvokeReader,
            generates=True,
            is_ambiguous=True,
        ),
    ),
    free_paths=("/model/.+/count-tokens",),
    model_in_path=r"/model/(.+)/(?:converse|invoke)[a-z-]*$",
    auth_headers=("authorization",),
    error_body=_error_body,
    default_base_url=None,
    sdk_hint="export AWS_ENDPOINT_URL_BEDROCK_RUNTIME={url}  # boto3 and the AWS CLI",
)
