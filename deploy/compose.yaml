# Three daemons that share a cache, with monitoring. First: ./dev package, and
# deploy/make-secrets deploy/secrets. See docs/deploy.md.
name: kiln

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-daemon: &daemon
  <<: *confined
  build: {context: .., dockerfile: deploy/Dockerfile}
  command: [--config, /etc/kiln/kilnd.toml]
  # Without it the daemon refuses to start, and says which secret it lacks.
  env_file: [{path: secrets/cluster.env, required: false}]
  configs:
    - {source: kilnd, target: /etc/kiln/kilnd.toml}
  secrets:
    - {source: tls-cert, target: /etc/kiln/tls.crt}
    - {source: tls-key, target: /etc/kiln/tls.key}
    - {source: tokens, target: /etc/kiln/tokens.toml}
  networks: [default, cache]
  depends_on: [valkey]
  mem_limit: 8g
  stop_grace_period: 45s
  healthcheck:
    # The image has no HTTP client.
    test:
      - CMD
      - bash
      - -c
      - exec 3<>/dev/tcp/127.0.0.1/9433 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && grep -q '^HTTP/1.. 200' <&3
    interval: 10s
    timeout: 5s

services:
  kiln-1:
    <<: *daemon
    ports: ["127.0.0.1:7433:7433"]
    volumes: ["cache-1:/var/cache/kiln"]
  kiln-2:
    <<: *daemon
    ports: ["127.0.0.1:7434:7433"]
    volumes: ["cache-2:/var/cache/kiln"]
  kiln-3:
    <<: *daemon
    ports: ["127.0.0.1:7435:7433"]
    volumes: ["cache-3:/var/cache/kiln"]

  valkey:
    <<: *confined
    image: valkey/valkey:9.0-alpine
    user: valkey
    command: [valkey-server, /run/secrets/valkey, --save, "", --maxmemory, 1gb, --maxmemory-policy, allkeys-lru]
    secrets: [valkey]
    networks: [cache]
    mem_limit: 1536m

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/kiln.json
    secrets: [grafana]
    tmpfs: [/tmp]
    volumes:
      - ./monitoring/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/kiln.yaml:ro
      - ./monitoring/grafana-provider.yaml:/etc/grafana/provisioning/dashboards/kiln.yaml:ro
      - ./monitoring/dashboard.json:/etc/grafana/dashboards/kiln.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

networks:
  cache: {internal: true}

volumes:
  cache-1:
  cache-2:
  cache-3:
  grafana:
  prometheus:

# Compose and Kubernetes give the daemon the same settings, under the same names.
configs:
  kilnd: {file: kubernetes/kilnd.toml}

secrets:
  grafana: {file: secrets/grafana-password}
  tls-cert: {file: secrets/tls.crt}
  tls-key: {file: secrets/tls.key}
  tokens: {file: secrets/tokens.toml}
  valkey: {file: secrets/valkey.conf}
