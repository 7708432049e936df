# Skewlight with all that it talks to, on one machine. `make stack` starts and checks it.
# The passwords come from .env, which `make stack` fills with random ones.

x-database: &database
  SKEWLIGHT_DB: postgresql://skewlight@postgres:5432/skewlight
  PGPASSWORD: ${POSTGRES_PASSWORD:?run make stack, or set it in .env}
  SKEWLIGHT_BUNDLES: /data/bundles

x-image: &image
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-role: &role
  <<: *image
  restart: unless-stopped
  stop_grace_period: 30s
  environment: *database
  volumes: ["bundles:/data/bundles:ro"]
  depends_on:
    postgres: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8642/readyz')"]
    interval: 10s
    start_period: 2m

services:
  consumer:
    <<: *role
    command: [run, --role, consumer, --source, "kafka://kafka:19092/predictions", --listen, "0.0.0.0:8642"]
    depends_on:
      postgres: {condition: service_healthy}
      topic: {condition: service_completed_successfully}

  worker:
    <<: *role
    command: [run, --role, worker, --listen, "0.0.0.0:8642"]

  worker-gpu:
    <<: *role
    profiles: [gpu]
    build:
      context: .
      args: {EXTRAS: "postgres,sklearn,xgboost,lightgbm,onnx,gpu"}
    command: [run, --role, worker, --listen, "0.0.0.0:8642"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  # Only the monitor has the log's key, so `audit verify` and `audit rotate-key` run here.
  monitor:
    <<: *role
    command: [run, --role, monitor, --alertmanager, "http://alertmanager:9093", --listen, "0.0.0.0:8642"]
    environment:
      <<: *database
      SKEWLIGHT_KEYS: /data/keys
    volumes: ["bundles:/data/bundles:ro", "keys:/data/keys"]

  web:
    <<: *role
    command: [run, --role, web, --listen, "0.0.0.0:8642"]
    ports: ["127.0.0.1:8642:8642"]

  # For commands that write bundles: docker compose run --rm cli register ...
  cli:
    <<: *image
    profiles: [tools]
    command: [status]
    environment: *database
    volumes: ["bundles:/data/bundles"]

  demo:
    <<: *image
    profiles: [demo]
    command: [demo, --dir, /data/bundles/demo, --feed, "kafka://kafka:19092/predictions"]
    environment: *database
    volumes: ["bundles:/data/bundles"]
    depends_on:
      consumer: {condition: service_healthy}

  provision:
    <<: *image
    command: [dashboards, export, /data/provisioned, --prometheus-url, "http://prometheus:9090"]
    volumes: ["provisioned:/data/provisioned"]

  postgres:
    image: postgres:17.6
    restart: unless-stopped
    shm_size: 256m
    environment:
      POSTGRES_USER: skewlight
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make stack, or set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, which opens only once the first start's set-up is over.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, skewlight]
      interval: 5s
      start_period: 1m

  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:29092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:29092
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    ports: ["127.0.0.1:9092:9092"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 30s
      start_period: 2m

  topic:
    image: apache/kafka:4.1.1
    entrypoint: [/opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092"]
    command: [--create, --if-not-exists, --topic, predictions, --partitions, "8"]
    depends_on:
      kafka: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - provisioned:/data/provisioned:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    depends_on:
      provision: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    volumes:
      - ./deploy/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - ./skewlight/dashboards/static/skewlight.tmpl:/etc/alertmanager/skewlight.tmpl:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]
      interval: 10s

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make stack, or set it in .env}
      GF_PATHS_PROVISIONING: /data/provisioned/provisioning
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /data/provisioned/dashboards/skewlight-models.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes: ["provisioned:/data/provisioned:ro", "grafana:/var/lib/grafana"]
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      provision: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 1m

volumes:
  alertmanager:
  bundles:
  grafana:
  kafka:
  keys:
  postgres:
  prometheus:
  provisioned:
