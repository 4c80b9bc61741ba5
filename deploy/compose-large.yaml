# Two nodes and a proxy on PostgreSQL behind PgBouncer, with ClickHouse and an S3 server.
# Set PASSWORD (letters and digits) and SERVICE_TOKEN, then:
#   docker compose -f deploy/compose-large.yaml up --build
name: meterbook-large

x-s3-key: &s3-key
  AWS_ACCESS_KEY_ID: meterbook
  AWS_SECRET_ACCESS_KEY: ${PASSWORD:?}

x-node: &node
  build: ..
  restart: unless-stopped
  stop_grace_period: 45s
  environment:
    <<: *s3-key
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_DEFAULT_REGION: us-east-1
    METERBOOK_DATABASE: postgresql://meterbook:${PASSWORD:?}@pgbouncer:6432/meterbook
    METERBOOK_CLICKHOUSE: http://meterbook:${PASSWORD:?}@clickhouse:8123/meterbook
    # SeaweedFS makes the bucket at the first upload. Elsewhere, make it yourself.
    METERBOOK_ARCHIVE_DIR: s3://meterbook/archive
    METERBOOK_ARCHIVE_AFTER_DAYS: "30"
    METERBOOK_PROJECTORS: "2"
    SERVICE_TOKEN: ${SERVICE_TOKEN:?}
  depends_on: [pgbouncer, clickhouse, s3]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: meterbook
      POSTGRES_PASSWORD: ${PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, meterbook]
      interval: 2s
      retries: 30
  pgbouncer:
    build:
      dockerfile_inline: |
        FROM debian:stable-slim
        RUN apt-get update && apt-get install -y --no-install-recommends pgbouncer
    restart: unless-stopped
    user: postgres
    command: [/usr/sbin/pgbouncer, /pgbouncer.ini]
    configs: [pgbouncer.ini, pgbouncer-users]
    depends_on:
      postgres: {condition: service_healthy}
  clickhouse:
    image: clickhouse/clickhouse-server
    restart: unless-stopped
    environment:
      CLICKHOUSE_USER: meterbook
      CLICKHOUSE_PASSWORD: ${PASSWORD:?}
    volumes: [clickhouse:/var/lib/clickhouse]
  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -s3, -dir=/data, -master.telemetry=false]
    environment: *s3-key
    volumes: [s3:/data]
  node-a:
    <<: *node
    ports: ["127.0.0.1:27300:27300"]
    networks: {default: {aliases: [nodes]}}
  node-b:
    <<: *node
    ports: ["127.0.0.1:27301:27300"]
    networks: {default: {aliases: [nodes]}}
  proxy:
    build: ..
    restart: unless-stopped
    stop_grace_period: 5m30s
    command: [proxy, --config, /proxy.yaml]
    configs: [proxy.yaml]
    environment:
      SERVICE_TOKEN: ${SERVICE_TOKEN:?}
    volumes: [proxy:/data]  # its WAL
    ports: ["127.0.0.1:27200:27200"]
    healthcheck: {disable: true}

configs:
  pgbouncer.ini:
    content: |
      [databases]
      meterbook = host=postgres
      [pgbouncer]
      listen_addr = *
      unix_socket_dir =
      auth_type = scram-sha-256
      auth_file = /pgbouncer-users
      pool_mode = transaction
      default_pool_size = 80
      max_client_conn = 1000
  pgbouncer-users:
    content: '"meterbook" "${PASSWORD:?}"'
  proxy.yaml:
    content: |
      listen: {host: 0.0.0.0}
      workers: 2
      events: {collector_url: "http://nodes:27300"}

volumes:
  postgres:
  clickhouse:
  s3:
  proxy:
