# docker build -f cluster/Dockerfile -t YOUR-REGISTRY/scalegcl:0.1.0 .
FROM python:3.11-slim-bookworm

# Triton builds its launchers with gcc. KubeRay's probes use wget, and the cluster launcher rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev libgomp1 rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /source/
COPY scalegcl /source/scalegcl
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[ray,s3,gcs]" && rm -rf /source

RUN useradd --create-home --uid 1000 ray && install -d -o ray /cache
USER ray
WORKDIR /home/ray
ENV SCALEGCL_CACHE=/cache RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_JOB_STOP_WAIT_TIME_S=30
