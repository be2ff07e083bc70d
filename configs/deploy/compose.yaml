# Octavo with Prometheus and Grafana:
#   MODELS=/srv/models MODEL=GLM-5-UD-Q4_K_XL GRAFANA_PASSWORD=... docker compose -f configs/deploy/compose.yaml up
# Ports are open to this machine alone. Set OCTAVO_API_KEY before opening them to others.
name: octavo

services:
  octavo:
    build: ../..
    command:
      - serve
      - /models/${MODEL:?the model's file or folder, within MODELS}
      - --config=configs/${CONFIG:-glm-5-8x-rtx-pro-6000.yaml}
      - --device=cuda
      - --host=0.0.0.0
    environment:
      - OCTAVO_API_KEY
    volumes:
      - ${MODELS:?the folder that holds the models}:/models:ro
    ports:
      - 127.0.0.1:8000:8000
    ulimits:
      memlock: -1
    stop_grace_period: 30s
    restart: unless-stopped
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus-alerts.yaml:/etc/prometheus-alerts.yaml:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?the password of Grafana's admin}
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/octavo.yaml:ro
      - ./grafana-provider.yaml:/etc/grafana/provisioning/dashboards/octavo.yaml:ro
      - ../grafana-dashboard.json:/etc/grafana/dashboards/octavo.json:ro
      - grafana:/var/lib/grafana
    ports:
      - 127.0.0.1:3000:3000
    restart: unless-stopped

volumes:
  prometheus:
  grafana:
