# A gateway, Redis and workers on one machine. docs/deployment.md has the steps.
name: slicewise

x-environment: &environment
  SLICEWISE_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env, to letters and digits}@redis:6379/0

x-slicewise: &slicewise
  build: { context: ., target: cpu }
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["data:/data"]
  depends_on:
    redis: { condition: service_healthy }

x-worker: &worker
  <<: *slicewise
  command: [worker]
  environment:
    <<: *environment
    # Each worker would otherwise take every core of the machine.
    SLICEWISE_THREADS: ${WORKER_THREADS:-2}
    SLICEWISE_ALIVE_FILE: /tmp/alive
  healthcheck:
    test: [CMD-SHELL, "find /tmp/alive -mmin -1 | grep -q ."]
    interval: 15s
    start_period: 60s

services:
  gateway:
    <<: *slicewise
    command: [serve]
    environment:
      <<: *environment
      SLICEWISE_API_KEYS: ${SLICEWISE_API_KEYS:?set it in .env, to comma-separated tenant:key entries}
      # On any address but loopback, the gateway requires a certificate or TLS_PROXY=true.
      SLICEWISE_PUBLISHED_HOST: ${PUBLISH_ON:-127.0.0.1}
      SLICEWISE_TLS_PROXY: ${TLS_PROXY:-false}
    ports: ["${PUBLISH_ON:-127.0.0.1}:8000:8000", "${PUBLISH_ON:-127.0.0.1}:50051:50051"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          import os, httpx
          scheme = "https" if os.environ.get("SLICEWISE_TLS_CERT") else "http"
          httpx.get(f"{scheme}://127.0.0.1:8000/readyz", verify=False, trust_env=False).raise_for_status()
      interval: 10s
      start_period: 60s

  worker:
    <<: *worker
    deploy:
      replicas: ${WORKERS:-2}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: { context: ., target: cuda }
    command: [worker, --device, "cuda:0"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  redis:
    image: redis:7-bookworm
    user: redis
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    command: >-
      redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
      --requirepass ${REDIS_PASSWORD}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

volumes:
  data:
  redis:
