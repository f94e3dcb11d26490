apiVersion: 1

providers:
  - name: inferometer
    folder: inferometer
    type: file
    options:
      path: /etc/grafana/dashboards
