# Replicas behind nginx: docker compose -f deploy/compose.yaml up --build
name: leastwise

services:
  leastwise:
    build: ..
    environment:
      - LEASTWISE_API_KEY  # passed on if it is set
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 5m
    deploy:
      replicas: 2
      resources:
        limits: { cpus: "2", memory: 4G }

  proxy:
    image: nginx:1.28-alpine
    ports: ["127.0.0.1:8000:8080"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    restart: unless-stopped
    stop_grace_period: 5m  # it stops first, and must pass on the answers in flight
    depends_on:
      leastwise: { condition: service_healthy, restart: true }
    deploy:
      resources:
        limits: { cpus: "1", memory: 256M }
