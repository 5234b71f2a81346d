global:
  scrape_interval: 5s

scrape_configs:
  - job_name: flowq
    static_configs:
      - targets: ["worker-1:9464", "worker-2:9464"]
