# Two workers that serve workers/, with Redis, the web UI, Jaeger, Prometheus and Grafana.
# Only the UI asks for a token, which `docker compose logs ui` shows. So every port is on loopback.
name: flowq

x-service: &service
  restart: unless-stopped

x-checks: &checks
  interval: 10s
  timeout: 5s
  retries: 5
  start_period: 20s

x-worker: &worker
  <<: *service
  build: .
  init: true
  # SIGTERM lets the steps in flight finish. Any that take longer run again on another worker.
  stop_grace_period: 60s
  environment:
    FLOWQ_REDIS_URL: redis://redis:6379/0
    OTEL_SERVICE_NAME: flowq-worker
    OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4317
    OTEL_METRICS_EXPORTER: prometheus
    OTEL_EXPORTER_PROMETHEUS_HOST: 0.0.0.0
    OTEL_LOGS_EXPORTER: none
    # For the agent examples. They are passed on if the shell has them.
    OPENAI_MODEL:
    OPENAI_BASE_URL:
    OPENAI_API_KEY:
  depends_on:
    redis:
      condition: service_healthy
  healthcheck:
    <<: *checks
    test: ["CMD-SHELL", "celery -A flowq inspect ping --timeout 5 --destination celery@$$HOSTNAME"]
    interval: 30s
    timeout: 15s

services:
  redis:
    <<: *service
    image: redis:8
    command: ["redis-server", "/etc/redis/redis.conf"]
    ports: ["127.0.0.1:6379:6379"]
    volumes:
      - ./deploy/redis.conf:/etc/redis/redis.conf:ro
      - redis:/data
    healthcheck:
      <<: *checks
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]

  worker-1: *worker
  worker-2: *worker

  ui:
    <<: *service
    build: .
    init: true
    command: ["flowq", "ui", "--host", "0.0.0.0"]
    ports: ["127.0.0.1:8765:8765"]
    environment:
      FLOWQ_REDIS_URL: redis://redis:6379/0
      FLOWQ_JAEGER_URL: http://localhost:16686
      FLOWQ_UI_TOKEN:
    depends_on:
      redis:
        condition: service_healthy
    healthcheck:
      <<: *checks
      test:
        - CMD
        - python
        - -c
        - import urllib.request as web; web.urlopen("http://127.0.0.1:8765/static/icon.svg")

  jaeger:
    <<: *service
    image: jaegertracing/jaeger:2.21.0
    ports:
      - 127.0.0.1:16686:16686
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    healthcheck:
      <<: *checks
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:16686/"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.12.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *checks
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:13.2.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/flowq.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
    healthcheck:
      <<: *checks
      test: ["CMD", "wget", "-q", "-O", "/dev/null", "http://127.0.0.1:3000/api/health"]

volumes:
  redis:
  prometheus:
