# Build it from the Dockerfile, and push it to a registry of your own.
image: meterbook:0.2.0
imagePullSecrets: []

# false: one pod runs the server and the proxy, on SQLite.
# true: the servers use the PostgreSQL in METERBOOK_DATABASE, and the proxies are pods of their own.
postgresql: false

# A Secret of yours, whose entries become the server's variables. It needs SERVICE_TOKEN, and with
# `postgresql` METERBOOK_DATABASE. Other secret settings, and the AWS_* variables for S3, go there too.
secret: meterbook

# The server's other settings, such as timezone, public_url, oidc_issuer and archive_dir.
settings: {}

# One of yours, such as for a cloud role that may use S3 or Bedrock.
serviceAccount: default

# Empty means the cluster's default.
storageClass: ""

server:
  # More than one needs `postgresql`, and an `archive_dir` in S3.
  replicas: 1
  storage: 20Gi
  resources:
    requests: {cpu: 500m, memory: 768Mi}

proxy:
  # These four apply only with `postgresql`.
  replicas: 2
  storage: 2Gi
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  # The entry of `secret` that a proxy reports with. A token with the role `proxy` is enough.
  tokenKey: SERVICE_TOKEN

  # How long calls under way get when a pod is stopped.
  shutdownSeconds: 300
  # A Secret whose entries appear as files in /keys, for `api_key_file`.
  keysSecret: ""
  # A Secret whose entries become variables, for `api_key_env` and `${NAME}`. A change needs a restart.
  envSecret: ""
  # The proxy's file. The chart sets its address, its server and its shutdown_timeout.
  config:
    require_keys: true
