# Any Debian-like base with Python 3.11, for which the requirements are pinned.
ARG BASE=python:3.11-slim-bookworm
# hadolint ignore=DL3006
FROM ${BASE}

# gpu or cpu.
ARG DEVICE=gpu
ENV PATH=/opt/venv/bin:$PATH

# The large layer comes first, so that a change to the source does not repeat it.
COPY docker/requirements-${DEVICE}.txt /opt/requirements.txt
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --no-deps -r /opt/requirements.txt

# TensorFlow passes over the GPU if the loader misses one CUDA library, and XLA compiles with ptxas.
RUN if [ "$DEVICE" = gpu ]; then \
        ls -d /opt/venv/lib/python3*/site-packages/nvidia/*/lib > /etc/ld.so.conf.d/cuda-wheels.conf \
        && ldconfig \
        && ln -s /opt/venv/lib/python3*/site-packages/nvidia/cuda_nvcc/bin/ptxas /opt/venv/bin/ptxas \
        && ptxas --version; \
    fi

COPY pyproject.toml setup.cfg README.md /opt/source/
COPY kerasmlp /opt/source/kerasmlp
ENV TFDS_DATA_DIR=/opt/tensorflow_datasets
# `describe` prepares MNIST. Any user may read it, and add other sets beside it.
RUN pip install --no-cache-dir --no-deps --no-build-isolation /opt/source \
    && pip check \
    && XDG_CACHE_HOME=/opt/source/cache kerasmlp describe \
    && rm -rf /opt/source "$TFDS_DATA_DIR/downloads" "$TFDS_DATA_DIR/.kerasmlp.lock" \
    && chmod -R a+rX "$TFDS_DATA_DIR" \
    && install -d -m 1777 "$TFDS_DATA_DIR" /runs \
    && useradd --uid 1000 --no-create-home --home-dir /tmp trainer

# A user id that the image does not know has no home. Decoded pixels are kept with the runs, to outlive the container.
ENV HOME=/tmp XDG_CACHE_HOME=/runs/.cache
ENV KERASMLP_DEVICE=${DEVICE}
USER 1000
# New runs go to ./runs, and the path that a run prints is also right on the host.
WORKDIR /
ENTRYPOINT ["kerasmlp"]
