apiVersion: 1
providers:
  - name: gemmd
    options: {path: /etc/grafana/dashboards}
