apiVersion: 1
providers:
  - name: Kiln
    type: file
    options: {path: /etc/grafana/dashboards}
