global:
  scrape_interval: 15s
  evaluation_interval: 30s
  external_labels:
    # Where a browser finds the runbooks. The exporter serves the manual.
    inferometer_docs: http://127.0.0.1:9464/docs

rule_files:
  - alerts.yaml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: inferometer
    # The dashboards and the objective read classic buckets, which native histograms would replace.
    always_scrape_classic_histograms: true
    static_configs:
      - targets: ["exporter:9464"]
        labels:
          # Where a browser reaches the exporter, for the alerts' links.
          exporter_url: http://127.0.0.1:9464
