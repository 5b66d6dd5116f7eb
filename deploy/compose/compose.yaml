# The daemon, Prometheus and Grafana for one machine. No service requires
# authentication, so every port is published on loopback only.
name: gemmd
services:
  gemmd:
    build: ../..
    image: gemmd:0.1.0
    command: [--listen=0.0.0.0:50051, --metrics-listen=0.0.0.0:9464, --insecure]
    ports: [127.0.0.1:50051:50051]
    volumes: [weights:/data]
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: on-failure  # The daemon exits after a fatal CUDA error.
    stop_grace_period: 30s
  prometheus:
    image: prom/prometheus:v3.5.0
    ports: [127.0.0.1:9090:9090]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../helm/monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
  grafana:
    image: grafana/grafana:12.1.0
    ports: [127.0.0.1:3000:3000]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/gemmd.json
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/gemmd.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/gemmd.yml:ro
      - ../helm/monitoring/dashboard.json:/etc/grafana/dashboards/gemmd.json:ro
volumes:
  weights:
