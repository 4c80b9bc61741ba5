# Scrapes one server and two proxies. Paths are relative to this file.
global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: meterbook
    static_configs:
      - targets: ["127.0.0.1:27300", "127.0.0.1:27201", "127.0.0.1:27202"]
  # Every node gives the same figures, so name only one address here.
  - job_name: meterbook-spend
    scrape_interval: 1m
    scrape_timeout: 1m
    metrics_path: /v1/stats/prometheus
    authorization: {credentials_file: viewer-token}
    static_configs:
      - targets: ["127.0.0.1:27300"]
