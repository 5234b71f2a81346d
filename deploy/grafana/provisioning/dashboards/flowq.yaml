apiVersion: 1

providers:
  - name: flowq
    type: file
    options:
      path: /etc/grafana/dashboards
