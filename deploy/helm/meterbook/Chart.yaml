apiVersion: v2
name: meterbook
description: Self-hosted metering of LLM usage
version: 0.1.0
appVersion: "0.1.0"
