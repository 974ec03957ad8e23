# Two targets: `cpu` (the default) and `cuda`. They differ only in their build of torch.

FROM python:3.14-slim-trixie AS base
# The kernel cache is keyed by processor. With a fixed name, it is valid on any machine that has
# that instruction set. x86-64-v3 means AVX2; on Arm, build with KERNEL_CPU=generic.
ARG KERNEL_CPU=x86-64-v3
ENV PATH=/opt/slicewise/bin:$PATH \
    NUMBA_CACHE_DIR=/opt/kernels \
    NUMBA_CPU_NAME=$KERNEL_CPU \
    NUMBA_CPU_FEATURES=""

FROM base AS wheel
COPY pyproject.toml README.md /source/
COPY services /source/services
COPY api /source/api
COPY worker /source/worker
RUN python -m venv /opt/slicewise && pip wheel --no-deps --wheel-dir /wheel /source

FROM base AS environment
ENV PIP_NO_CACHE_DIR=1 \
    PIP_ONLY_BINARY=:all:
COPY constraints.txt /
RUN python -m venv /opt/slicewise

FROM environment AS build-cpu
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --constraint /constraints.txt --no-deps --index-url "$TORCH_INDEX" torch
COPY --from=wheel /wheel /wheel
RUN pip install --constraint /constraints.txt /wheel/*.whl
RUN python -c "import slicewise; slicewise.warm_up()"

FROM environment AS build-cuda
RUN pip install --constraint /constraints.txt torch
COPY --from=wheel /wheel /wheel
RUN pip install --constraint /constraints.txt /wheel/*.whl
RUN python -c "import slicewise; slicewise.warm_up()"

FROM base AS runtime
# Platforms that assign their own UID put it in group 0.
RUN useradd --uid 10001 --create-home slicewise && install -d -m 770 -o slicewise -g 0 /data
ENV SLICEWISE_HOST=0.0.0.0 \
    SLICEWISE_DATA_DIR=/data
USER 10001
VOLUME /data
EXPOSE 8000 50051
ENTRYPOINT ["slicewise"]
CMD ["serve"]

FROM runtime AS cuda
# Triton builds each kernel's launcher with a C compiler, when a worker starts.
USER root
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
USER 10001
COPY --from=build-cuda /opt/slicewise /opt/slicewise
COPY --from=build-cuda --chown=10001 /opt/kernels /opt/kernels

FROM runtime AS cpu
COPY --from=build-cpu /opt/slicewise /opt/slicewise
COPY --from=build-cpu --chown=10001 /opt/kernels /opt/kernels
