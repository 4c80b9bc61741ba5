# Two nodes on one PostgreSQL. Set POSTGRES_PASSWORD (letters and digits) and SERVICE_TOKEN, then:
#   docker compose -f deploy/compose.yaml up --build
name: meterbook

x-node: &node
  build: ..
  restart: unless-stopped
  stop_grace_period: 45s
  environment:
    METERBOOK_DATABASE: postgresql://meterbook:${POSTGRES_PASSWORD:?}@postgres/meterbook
    SERVICE_TOKEN: ${SERVICE_TOKEN:?}
  volumes:
    - books:/data  # shared, for it holds the archived files
  depends_on:
    postgres: {condition: service_healthy}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: meterbook
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, meterbook]
      interval: 2s
      retries: 30
  node-a:
    <<: *node
    ports: ["127.0.0.1:27300:27300"]
  node-b:
    <<: *node
    ports: ["127.0.0.1:27301:27300"]

volumes:
  books:
  postgres:
