# Hookyard with its Kafka and PostgreSQL, sized for 2 cores and 4 GB. docs/deploy.md has the steps.

x-logging: &logging
  driver: json-file
  options:
    max-size: 10m
    max-file: "5"

services:
  hookyard:
    build: .
    restart: unless-stopped
    # For the order of stopping. It need not wait for either to be healthy: it waits by itself.
    depends_on: [kafka, postgres]
    # Ties these names to our own containers. On a shared network, such as Coolify's, others may have them too.
    links: [kafka, postgres]
    env_file:
      - path: .env
        required: false
    environment:
      # The data folder is a volume, so ingress may spool events there while Kafka is unreachable.
      HOOKYARD_PERSISTENT_DATA_DIR: "1"
      HOOKYARD_TOKEN: ${HOOKYARD_TOKEN:?}
      BROKER_PASSWORD: ${BROKER_PASSWORD:?}
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
      INGRESS_URL: ${INGRESS_URL:-http://localhost:8080}
      CONSOLE_URL: ${CONSOLE_URL:-http://localhost:8081}
      STRIPE_SECRET: ${STRIPE_SECRET:-}
      APP_URL: ${APP_URL:-}
      APP_SIGNING_SECRET: ${APP_SIGNING_SECRET:-}
    ports:
      - 127.0.0.1:${INGRESS_PORT:-8080}:8080
      - 127.0.0.1:${CONSOLE_PORT:-8081}:8081
    extra_hosts:
      - host.docker.internal:host-gateway
    volumes:
      # The folder and not the file, which an editor replaces when it saves.
      - ./deploy/config:/etc/hookyard:ro
      # The spool and the last good configuration. Keep all volumes on one disk: disk.low watches this one.
      - hookyard:/var/lib/hookyard
    healthcheck:
      # Not /readyz: when it cannot store, ingress should stay reachable, answer 503 and count what it refused.
      test: [CMD, python, -ISc, "import http.client as h; c = h.HTTPConnection('127.0.0.1:8080'); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
      interval: 5s
      timeout: 5s
      retries: 12
      start_period: 60s
    # Longer than the longest timeout that a destination may have. A stop ends as soon as the started attempts do.
    # Coolify has a setting of its own for this.
    stop_grace_period: 5m
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 1280m
    logging: *logging

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      CLUSTER_ID: aG9va3lhcmQtY29tcG9zZQ
      KAFKA_HEAP_OPTS: -Xms48m -Xmx512m -XX:NewRatio=4 -XX:MinHeapFreeRatio=20 -XX:MaxHeapFreeRatio=50
      KAFKA_JVM_PERFORMANCE_OPTS: >-
        -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:+ExitOnOutOfMemoryError
        -XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockExperimentalVMOptions -XX:TrimNativeHeapInterval=10000
      # Log only to the container's output, which is capped. The image would write 1 GB of GC logs, and hourly files
      # that are never deleted.
      KAFKA_GC_LOG_OPTS: -Xlog:gc=off
      KAFKA_LOG4J_OPTS: -Dlog4j2.level=WARN
      # The image's default is under /tmp, where recreating the container would lose everything.
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CLIENT
      KAFKA_LISTENERS: CLIENT://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: CLIENT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CLIENT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_SASL_MECHANISM_INTER_BROKER_PROTOCOL: PLAIN
      KAFKA_LISTENER_NAME_CLIENT_PLAIN_SASL_JAAS_CONFIG: >-
        org.apache.kafka.common.security.plain.PlainLoginModule required
        username="hookyard" password="${BROKER_PASSWORD:?}" user_hookyard="${BROKER_PASSWORD:?}";
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      # The rest is as for `hookyard up`; hookyard/local/kafka.py gives the reasons.
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_OFFSETS_RETENTION_MINUTES: "5256000"
      KAFKA_OFFSETS_TOPIC_SEGMENT_BYTES: "16777216"
      KAFKA_OFFSETS_LOAD_BUFFER_SIZE: "65536"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: "1000"
      KAFKA_LOG_CLEANER_DEDUPE_BUFFER_SIZE: "2097152"
      KAFKA_GROUP_COORDINATOR_THREADS: "1"
      KAFKA_NUM_NETWORK_THREADS: "2"
      KAFKA_NUM_IO_THREADS: "4"
      KAFKA_BROKER_HEARTBEAT_INTERVAL_MS: "1000"
      KAFKA_BROKER_SESSION_TIMEOUT_MS: "3500"
      KAFKA_QUEUED_MAX_REQUEST_BYTES: "104857600"
      KAFKA_SOCKET_REQUEST_MAX_BYTES: "33554432"
      KAFKA_LOG_SEGMENT_BYTES: "67108864"
      KAFKA_LOG_RETENTION_CHECK_INTERVAL_MS: "10000"
      KAFKA_LOG_INITIAL_TASK_DELAY_MS: "10000"
      KAFKA_LOG_SEGMENT_DELETE_DELAY_MS: "5000"
      KAFKA_LOG_INDEX_SIZE_MAX_BYTES: "262144"
      KAFKA_METADATA_MAX_IDLE_INTERVAL_MS: "0"
      KAFKA_METADATA_LOG_SEGMENT_BYTES: "16777216"
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      # Kafka's own tools would start a second JVM each time.
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9092"]
      interval: 15s
      timeout: 5s
      retries: 8
      start_period: 5m
    stop_grace_period: 1m
    mem_limit: 1280m
    logging: *logging

  postgres:
    image: postgres:17
    restart: unless-stopped
    # The last three keep payloads out of the log.
    command: >-
      postgres -c shared_buffers=256MB -c max_connections=200 -c max_wal_size=1GB -c random_page_cost=1.1
      -c max_pred_locks_per_transaction=10 -c log_checkpoints=off
      -c log_min_error_statement=panic -c log_parameter_max_length=0 -c log_error_verbosity=terse
    environment:
      POSTGRES_USER: hookyard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, hookyard]
      interval: 15s
      timeout: 5s
      retries: 8
      start_period: 5m
    stop_grace_period: 1m
    shm_size: 256m
    mem_limit: 1g
    logging: *logging

volumes:
  hookyard:
  kafka:
  postgres:
