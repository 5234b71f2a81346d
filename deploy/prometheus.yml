global:
  scrape_interval: 5s

rule_files:
  - /etc/prometheus/alerts.yml

scrape_configs:
  - job_name: flowq
    static_configs:
      - targets: ["worker-1:9464", "worker-2:9464"]
