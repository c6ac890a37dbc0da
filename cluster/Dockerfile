# docker build -f cluster/Dockerfile -t YOUR-REGISTRY/scalegcl:0.1.0 .
# Ray's own image has what its launcher and KubeRay count on: the user ray with HOME set, ssh, rsync and wget.
# The GPU one adds the driver's paths, and the C compiler with which Triton builds its launchers.
FROM rayproject/ray:2.61.0-py311-gpu

COPY --chown=ray pyproject.toml constraints.txt README.md /tmp/source/
COPY --chown=ray scalegcl /tmp/source/scalegcl
# The autoscaler needs boto3 on AWS, in the version that goes with s3fs.
RUN pip install --no-cache-dir --constraint /tmp/source/constraints.txt "/tmp/source[ray,s3,gcs]" boto3 \
    && rm -rf /tmp/source \
    && sudo install -d -o ray /cache

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV SCALEGCL_CACHE=/cache NUMBA_CACHE_DIR=/cache/numba TRITON_CACHE_DIR=/cache/triton
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_JOB_STOP_WAIT_TIME_S=30
