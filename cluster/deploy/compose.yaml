# The tracking server: MLflow behind a password, with PostgreSQL, and SeaweedFS for artifacts.
# Put five secrets in cluster/deploy/.env, each from `openssl rand -hex 24`, and start it:
#   POSTGRES_PASSWORD  S3_KEY_ID  S3_KEY  MLFLOW_ADMIN_PASSWORD  MLFLOW_SECRET_KEY
#   docker compose -f cluster/deploy/compose.yaml up -d
# It listens on this machine only. For a cluster, set BIND_ADDRESS to this machine's private address and ALLOWED_HOSTS
# to the NAME:5000 that nodes will use. It speaks plain HTTP: beyond a private network, put a TLS proxy in front.
# Clients set MLFLOW_TRACKING_URI, MLFLOW_TRACKING_USERNAME=admin and MLFLOW_TRACKING_PASSWORD.
name: ordinal-study-tracking

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: ${S3_KEY_ID:?set it in .env}
  AWS_SECRET_ACCESS_KEY: ${S3_KEY:?set it in .env}

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [database:/var/lib/postgresql/data]
    networks: [inside]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s

  artifacts:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: [server, -s3, -dir=/data, -volume.max=0, -master.telemetry=false]
    environment: *s3-keys
    volumes: [artifacts:/data]
    networks: [inside]

  bucket:
    build: &build {context: ../.., dockerfile: cluster/deploy/Dockerfile}
    restart: on-failure  # until SeaweedFS answers
    command:
      - python
      - -c
      - >-
        import boto3; s3 = boto3.resource("s3", endpoint_url="http://artifacts:8333");
        s3.Bucket("mlflow").creation_date or s3.create_bucket(Bucket="mlflow")
    environment: *s3-keys
    networks: [inside]
    depends_on: [artifacts]

  mlflow:
    build: *build
    restart: unless-stopped
    command: [mlflow, server, --app-name=basic-auth, --host=0.0.0.0, --artifacts-destination=s3://mlflow]
    environment:
      <<: *s3-keys
      MLFLOW_S3_ENDPOINT_URL: http://artifacts:8333
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow:${POSTGRES_PASSWORD:?set it in .env}@database/mlflow
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_ADMIN_PASSWORD:?set it in .env}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?set it in .env}
      MLFLOW_SERVER_ALLOWED_HOSTS: ${ALLOWED_HOSTS:-localhost:5000,127.0.0.1:5000}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: [accounts:/home/ray]
    ports: ["${BIND_ADDRESS:-127.0.0.1}:5000:5000"]
    networks: [inside, outside]
    depends_on:
      database: {condition: service_healthy}
      bucket: {condition: service_started}

networks:
  inside: {internal: true}
  outside:

volumes:
  accounts:
  artifacts:
  database:
