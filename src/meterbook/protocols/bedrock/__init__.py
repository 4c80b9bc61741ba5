"""Amazon Bedrock's runtime API."""

from meterbook.protocols import bounds
from meterbook.protocols.bedrock.replies import ConverseReader, InvokeReader, parse_usage
from meterbook.protocols.protocol import Protocol, Refusal, Route, closed

_ROUTES = (
    Route("POST", "/model/{arn}/count-tokens", "free"),
    Route(
        "POST",
        "/model/{arn}/converse(-stream)?",
        "metered",
        ConverseReader,
        worst=bounds.generation("inferenceConfig.maxTokens"),
        model_in="path",
        generates=True,
        is_ambiguous=True,
    ),
    Route(
        "POST",
        "/model/{arn}/invoke(-with-response-stream)?",
        "metered",
        InvokeReader,
        worst=bounds.generation("max_tokens", "inferenceConfig.maxTokens"),
        model_in="path",
        generates=True,
        is_ambiguous=True,
    ),
    # Work whose cost no reply tells.
    Route("POST", "/model/{arn}/invoke-with-bidirectional-stream", "closed", model_in="path"),
    closed("guardrail", "guardrail-checks", "async-invoke"),
)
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
    routes=_ROUTES,
    parse_usage=parse_usage,
    auth_headers=("authorization",),
    error_body=_error_body,
    default_base_url=None,
    sdk_hint="export AWS_ENDPOINT_URL_BEDROCK_RUNTIME={url}  # boto3 and the AWS CLI",
)
