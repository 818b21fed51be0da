# From the repository's root: docker build --file infra/Dockerfile --tag scopefuse:0.1.0 .
FROM python:3.11-slim

# KubeRay starts Ray with bash and probes it with wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bash wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 scopefuse

# Not into a virtual environment, which a login shell would drop from PATH.
RUN --mount=type=bind,target=/src,rw \
    pip install --no-cache-dir --constraint /src/constraints.txt /src

# A number, so that Kubernetes can check runAsNonRoot.
USER 1000
WORKDIR /home/scopefuse
ENV HF_HOME=/home/scopefuse/models \
    NUMBA_CPU_NAME=generic \
    PYTHONUNBUFFERED=1 \
    RAY_USAGE_STATS_ENABLED=0

# A new replica then needs no download.
RUN ["python", "-c", "from cluster.models.embedders import load_embedder; load_embedder('minilm')"]
# Nor does it compile the kernels, which with a generic processor's name serve on any node.
RUN ["python", "-c", "import cluster.engine; from retrieval.kernels import load_kernels; load_kernels()"]

EXPOSE 8000
CMD ["scopefuse", "serve", "--host", "0.0.0.0", "--auth"]
