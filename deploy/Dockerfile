# Kiln's daemon. From the checkout's root, after ./dev package (see docs/deploy.md):
#   docker build -f deploy/Dockerfile -t kiln .
#   docker build -f deploy/Dockerfile -t kiln:cuda --target cuda .

# The CPU image needs only glibc from it. The CUDA one also needs apt.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS bundle
ADD dist/kiln-*-linux-x86_64.tar.gz /bundle/
WORKDIR /empty

FROM ${BASE} AS daemon
COPY --from=bundle /bundle/*/bin /opt/kiln/bin
COPY --from=bundle /bundle/*/lib /opt/kiln/lib
COPY --from=bundle /bundle/*/share /opt/kiln/share
COPY --from=bundle /bundle/*/LICENSE /opt/kiln/LICENSE
COPY --from=bundle --chown=65532:65532 /empty /var/cache/kiln
ENV PATH=/opt/kiln/bin:/usr/local/bin:/usr/bin:/bin KILN_CACHE_DIR=/var/cache/kiln
USER 65532:65532
EXPOSE 7433 9433
ENTRYPOINT ["kilnd"]
# The daemon refuses these addresses until it is given TLS and credentials.
CMD ["--listen", "0.0.0.0:7433", "--http", "0.0.0.0:9433"]

FROM ${BASE} AS nvrtc
ARG NVRTC=nvidia-cuda-nvrtc==13.0.*
RUN apt-get update \
 && apt-get install --yes --no-install-recommends python3-pip \
 && pip install --no-cache-dir --only-binary :all: --target /nvrtc "${NVRTC}" \
 && rm -f /nvrtc/nvidia/cu13/lib/*.alt.*

# The driver comes from the host, through NVIDIA's container runtime.
FROM daemon AS cuda
COPY --from=nvrtc /nvrtc/nvidia/cu13/lib /opt/kiln/lib
COPY --from=nvrtc /nvrtc/*.dist-info/licenses /opt/kiln/share/licenses/nvrtc
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute

FROM daemon AS cpu
