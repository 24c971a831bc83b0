# bpr-stream on one machine, reachable on loopback only. See docs/deploy.md.
#
#   docker compose up -d                    Grafana is then at http://localhost:3000
#   docker compose --profile demo up -d     the same, with invented traffic
#   docker compose --profile serve up -d    with queries over HTTP; put BPR_SERVE__TOKEN in deploy/common.env first
#   docker compose --profile console up -d  with the console; put BPR_CONSOLE__TOKEN in deploy/common.env first
#
# deploy/settings.env goes to the trainer, which stores it in Redis for the others. deploy/common.env goes to every
# service, and is for what is not stored, such as BPR_LOGS__FORMAT and BPR_REDIS__PREFIX.
name: bpr-stream

x-service: &service
  restart: unless-stopped
  logging:
    driver: local # it rotates
  security_opt: ["no-new-privileges:true"]

x-bpr-stream: &bpr-stream
  <<: *service
  build:
    context: .
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  stop_grace_period: 1m # for the last checkpoint
  env_file:
    - &common
      path: deploy/common.env
      required: false
  environment: &addresses
    BPR_KAFKA__BROKERS: kafka:19092
    BPR_REDIS__URL: redis://redis:6379
    BPR_METRICS__HOST: 0.0.0.0
    BPR_METRICS__PORT: "9108"

x-ready: &ready
  test:
    - CMD
    - python
    - -c
    - |
      import http.client, os, sys
      service = http.client.HTTPConnection("127.0.0.1", int(os.environ["BPR_METRICS__PORT"]))
      service.request("GET", "/readyz")
      answer = service.getresponse()
      print(answer.read().decode())
      sys.exit(answer.status != 200)
  interval: 10s
  start_period: 5m # to load a large model, or to compile for other settings

services:
  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 1m
    environment:
      KAFKA_OPTS: -XX:-UseBASE64Intrinsics # avoids CVE-2026-114938, in case the image's Java is before 25.0.5.1
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:${KAFKA_PORT:-9092},INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: "4"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      # The internal topics would otherwise wait for three brokers.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: "1"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 1m # each check starts a JVM
      timeout: 30s
      start_period: 2m
      start_interval: 3s

  redis:
    <<: *service
    image: redis:8.10.1
    # Redis holds the only copy of the model.
    command: [redis-server, --appendonly, "yes", --save, "", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:${REDIS_PORT:-6379}:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, ping] # -e fails it while the data is loading
      interval: 5s
      start_period: 2m

  trainer:
    <<: *bpr-stream
    command: [train]
    env_file:
      - *common
      - path: deploy/settings.env
        required: false
    healthcheck: *ready
    depends_on:
      kafka: { condition: service_healthy }
      redis: { condition: service_healthy }

  reader:
    <<: *bpr-stream
    command: [publish]
    healthcheck: *ready
    depends_on:
      redis: { condition: service_healthy }

  server:
    <<: *bpr-stream
    profiles: [serve]
    command: [serve]
    ports: ["127.0.0.1:${SERVE_PORT:-8000}:8000"]
    environment:
      <<: *addresses
      BPR_SERVE__HOST: 0.0.0.0
      BPR_SERVE__PORT: "8000"
    healthcheck: *ready
    depends_on:
      redis: { condition: service_healthy }

  console:
    <<: *bpr-stream
    profiles: [console]
    command: [console]
    ports: ["127.0.0.1:${CONSOLE_PORT:-8080}:8080"]
    environment:
      <<: *addresses
      BPR_CONSOLE__HOST: 0.0.0.0
      BPR_CONSOLE__PORT: "8080"
    healthcheck: *ready
    depends_on:
      redis: { condition: service_healthy }

  traffic:
    <<: *bpr-stream
    profiles: [demo]
    command: [send, --shop, "50"]
    depends_on:
      trainer: { condition: service_healthy } # it has then stored the topic's name

  prometheus:
    <<: *service
    image: prom/prometheus:v3.16.0
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      start_period: 1m

  grafana:
    <<: *service
    image: grafana/grafana:13.3.1
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    environment:
      # There is no admin, and so no password. Whoever reaches the port may look, and change nothing.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/bpr-stream.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false" # keeps the plugins that the pinned image came with
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 2m
    depends_on:
      prometheus: { condition: service_healthy }

volumes:
  kafka:
  redis:
  prometheus:
  grafana:
