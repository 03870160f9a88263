# One image for Ray's nodes and for the tracking server. From the checkout's root:
#   docker build -f cluster/deploy/Dockerfile -t ordinal-study .
# PyTorch's wheels bring CUDA's libraries, so a node needs only the NVIDIA driver and container toolkit.
FROM python:3.11-slim

# KubeRay's probes call wget, and the VM launcher copies files with rsync.
RUN apt-get update && apt-get install -y --no-install-recommends procps rsync wget && rm -rf /var/lib/apt/lists/*

COPY . /opt/ordinal-study
RUN pip install --no-cache-dir --constraint /opt/ordinal-study/constraints.txt \
    '/opt/ordinal-study[s3]' 'mlflow[auth]' boto3 psycopg2-binary

ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
