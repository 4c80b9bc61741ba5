"""OpenTelemetry over OTLP/HTTP: GenAI spans, and the log records of coding tools."""
