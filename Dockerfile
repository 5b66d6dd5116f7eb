# BUILD_IMAGE must have bash and micromamba; RUNTIME_IMAGE, glibc 2.28 or later.
ARG BUILD_IMAGE=docker.io/mambaorg/micromamba:2.9.0
ARG RUNTIME_IMAGE=gcr.io/distroless/base-nossl-debian12
# Disables gRPC's EventEngine, which runs each read and write on its own thread
# pool and so doubles the thread wake-ups per RPC.
ARG EXPERIMENTS=-event_engine_listener,-event_engine_client,-event_engine_dns,-event_engine_for_all_other_endpoints,-event_engine_callback_cq

FROM ${BUILD_IMAGE} AS build
ARG EXPERIMENTS
USER root
WORKDIR /src
ENV GEMMD_PRESET=conda \
    GRPC_EXPERIMENTS=${EXPERIMENTS} \
    MAMBA_ROOT_PREFIX=/src/.conda/mamba
# OFF omits the GPU backend.
ARG CUDA=ON
# ON also builds the tests, and runs them with the image's libraries.
ARG TESTS=OFF
# Additional CMake flags, and conda-forge package specs such as gxx=13.
ARG CMAKE_FLAGS=""
ARG CONDA_PACKAGES=""
ENV GEMMD_CMAKE_FLAGS="-DGEMMD_CUDA=${CUDA} -DGEMMD_TESTS=${TESTS} ${CMAKE_FLAGS}" \
    GEMMD_CONDA_PACKAGES="${CONDA_PACKAGES}"
COPY . .
RUN --mount=type=cache,id=gemmd-conda,target=/src/.conda \
    ./run bundle /out/opt/gemmd gemmd gemmctl \
    && if [ "${TESTS}" = ON ]; then ./run test; fi \
    && install -d -o 65532 -g 65532 -m 770 /out/data \
    && install -m 644 LICENSE /out/opt/gemmd/ \
    && rm -r build-conda

FROM ${RUNTIME_IMAGE}
ARG EXPERIMENTS
COPY --from=build /out/opt /opt
COPY --from=build --chown=65532:65532 /out/data /data
# Some clusters mount the GPU driver in /usr/local/nvidia.
ENV PATH=/opt/gemmd/bin \
    GRPC_EXPERIMENTS=${EXPERIMENTS} \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    XDG_DATA_HOME=/data
USER 65532:65532
EXPOSE 50051 9464
ENTRYPOINT ["/opt/gemmd/bin/gemmd"]
# With only these flags the daemon refuses to start. Repeat them, and add the
# TLS and token flags or --insecure.
CMD ["--listen=0.0.0.0:50051", "--metrics-listen=0.0.0.0:9464"]
