# From the repository's root: docker build --file docker/Dockerfile --target cuda|cpu .
# docs/deployment.md is the manual.

FROM python:3.11.14-slim-bookworm AS base
# Triton's launchers and the CPU kernels are compiled at first start. The base has Python's headers.
# Debian drops a version once it has a security fix, so a pin here would soon break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /cache --no-log-init stretto \
    && install --directory --owner stretto --group stretto /models /voices /cache \
    && install --directory /opt/starter

# The starter's vocoder is outside the volumes, where no mount can hide it. `--model starter`
# finds it by a link in the virtual environment.
ADD --chmod=644 \
    --checksum=sha256:6f52a751e2349abe7a76735eb09dc1875298c77ea2342ffd2fef79ff81b87f22 \
    https://huggingface.co/rhasspy/piper-voices/resolve/main/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx \
    /opt/starter/en_US-ljspeech-medium.onnx

# Every package but torch and its CUDA libraries, in a layer that both images share.
# The locked setuptools comes first, because it builds the packages that have no wheel.
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY docker/requirements.txt /opt/requirements.txt
# hadolint ignore=DL3013
RUN python -m venv /opt/venv \
    && mkdir -p /opt/venv/share/stretto && ln -s /opt/starter /opt/venv/share/stretto/starter \
    && pip install --constraint /opt/requirements.txt --upgrade setuptools \
    && grep -vE '^(torch=|triton=|nvidia-|cuda-)' /opt/requirements.txt > /opt/common.txt \
    && pip install --no-deps --no-build-isolation --requirement /opt/common.txt

ENV STRETTO_HOST=0.0.0.0 \
    STRETTO_PORT=8000 \
    STRETTO_VOICES=/voices \
    HF_HOME=/models \
    XDG_CACHE_HOME=/cache \
    TRITON_CACHE_DIR=/cache/triton \
    TORCHINDUCTOR_CACHE_DIR=/cache/inductor \
    CUDA_CACHE_PATH=/cache/cuda
# With /tmp among them, nothing is written to the root file system.
VOLUME ["/models", "/voices", "/cache", "/tmp"]
EXPOSE 8000
# The port opens once the models are warm. A first start may also download and compile.
HEALTHCHECK --interval=10s --timeout=5s --start-period=15m \
    CMD ["python", "-c", "import http.client as h, os, sys; c = h.HTTPConnection('127.0.0.1', int(os.environ['STRETTO_PORT'])); c.request('GET', '/health'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["stretto"]
CMD ["serve"]


FROM base AS wheel
COPY . /source
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheel /source


FROM base AS cpu
# hadolint ignore=DL3013
RUN pip install --no-deps --constraint /opt/requirements.txt \
    --index-url https://download.pytorch.org/whl/cpu torch
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-deps /wheel/*.whl && pip check
USER 10001:10001
RUN --network=none --mount=type=tmpfs,target=/tmp \
    XDG_CACHE_HOME=/tmp stretto say "This image speaks offline." --output /tmp/check.wav


# Torch's wheels bring CUDA, so the host needs only NVIDIA's driver and container toolkit.
FROM base AS cuda
RUN pip install --no-deps --requirement /opt/requirements.txt
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-deps /wheel/*.whl && pip check
USER 10001:10001
RUN --network=none --mount=type=tmpfs,target=/tmp \
    XDG_CACHE_HOME=/tmp stretto say "This image speaks offline." --output /tmp/check.wav
# Without a GPU the server stops and says so, rather than serving slowly from the CPU.
# Some Kubernetes services mount the driver under /usr/local/nvidia.
ENV STRETTO_DEVICE=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64
