# From the repository's root: docker build -f deploy/Dockerfile -t bpr-stream .
FROM python:3.11.16-slim-bookworm AS base
COPY deploy/entrypoint.sh /usr/local/bin/bpr-stream

FROM base AS build
RUN apt-get update && apt-get install -y --no-install-recommends redis-server
COPY pyproject.toml README.md /src/
COPY bpr_stream /src/bpr_stream
RUN python -m venv --without-pip /opt/bpr-stream/venv \
    && python -m pip --python /opt/bpr-stream/venv install --no-cache-dir "/src[msk,registry,serve,xlsx]"
# The demo runs the real services, so it compiles the kernels that they use, and tests the installation.
RUN export NUMBA_CACHE_DIR=/opt/bpr-stream/kernels \
    && bpr-stream demo \
    && bpr-stream demo --set model.kind=mf \
    && chmod -R a+rX /opt/bpr-stream/kernels

FROM base
COPY --from=build /opt/bpr-stream /opt/bpr-stream
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin bpr
USER 10001
ENTRYPOINT ["bpr-stream"]
CMD ["--help"]
