apiVersion: v2
name: meterbook
description: Self-hosted metering of LLM usage
version: 0.2.0
appVersion: "0.2.0"
