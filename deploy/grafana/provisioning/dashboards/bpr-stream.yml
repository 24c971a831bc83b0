apiVersion: 1
providers:
  - name: bpr-stream
    type: file
    options:
      path: /etc/grafana/dashboards
