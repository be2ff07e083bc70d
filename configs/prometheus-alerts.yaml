# Alert rules for Prometheus: list this file under rule_files, and scrape /metrics as the job "octavo".
groups:
  - name: octavo
    rules:
      - alert: OctavoDown
        expr: up{job="octavo"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer. If its engine died, the last line of its stderr says why."
      - alert: OctavoStalled
        expr: octavo_engine_ready == 0 and on (instance) vllm:num_requests_running > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has running requests, and no step ends."
      - alert: OctavoNotReady
        expr: octavo_engine_ready == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has been loading or stalled for 30 minutes."
      - alert: OctavoRequestsFailing
        expr: rate(vllm:request_success_total{finished_reason="error"}[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Requests keep failing in the engine of {{ $labels.instance }}."
      - alert: OctavoQueueNeverEmpty
        expr: min_over_time(vllm:num_requests_waiting[10m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} gets more requests than it can run: add a replica."
      - alert: OctavoCacheFull
        expr: rate(vllm:num_preemptions_total[5m]) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps preempting requests: lower --max-num-seqs, or give the cache more memory."
      - alert: OctavoSlowFirstToken
        expr: histogram_quantile(0.95, sum by (instance, le) (rate(vllm:time_to_first_token_seconds_bucket[10m]))) > 40
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One request in twenty on {{ $labels.instance }} waits more than 40 s for its first token."
