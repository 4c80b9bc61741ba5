"""OpenTelemetry's GenAI spans, over OTLP/HTTP."""
