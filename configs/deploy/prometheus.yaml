global:
  scrape_interval: 5s
  evaluation_interval: 15s

# Relative to this file, here and in the container.
rule_files:
  - ../prometheus-alerts.yaml

scrape_configs:
  - job_name: octavo
    static_configs:
      - targets: [octavo:8000]
