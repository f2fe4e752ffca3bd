# Untested: this image has not been built yet.
#
#   docker build -t ratoon .
#   docker run --gpus all -e RATOON_API_KEY -p 127.0.0.1:8000:8000 -v ratoon-models:/models \
#       ratoon serve --host 0.0.0.0 --model HuggingFaceTB/SmolLM2-1.7B-Instruct
ARG CUDA=13.0.0

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
# No GPU is visible while an image builds.
ARG ARCHITECTURES="80;86;89;90;120"
COPY . /ratoon
RUN /ratoon/scripts/wheel /wheels "CMAKE_CUDA_ARCHITECTURES=${ARCHITECTURES}"

FROM nvidia/cuda:${CUDA}-runtime-ubuntu24.04
RUN --mount=from=build,source=/wheels,target=/wheels \
    apt-get update && apt-get install -y --no-install-recommends ca-certificates python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/ratoon && /opt/ratoon/bin/pip install --no-cache-dir /wheels/*.whl \
    && install -d -o ubuntu /models
USER ubuntu
ENV PATH=/opt/ratoon/bin:$PATH HF_HOME=/models
ENTRYPOINT ["ratoon"]
