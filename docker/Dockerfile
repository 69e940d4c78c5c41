# From the repository's root:
#   docker build -f docker/Dockerfile --target cuda -t userfold:0.3.0 .
#   docker build -f docker/Dockerfile --target cpu -t userfold:0.3.0-cpu \
#       --build-arg PIP_EXTRA_INDEX_URL=<the CPU index on PyTorch's install page> .
#
# The cuda target has CUDA 13, which needs driver 580 or newer and a card no older than the T4.
# For a V100, a P100 or an older driver, build it with CUDA 12.6:
#   docker build -f docker/Dockerfile --target cuda -t userfold:0.3.0-cu126 \
#       --build-arg CUDA_BUILD=cu126 \
#       --build-arg PIP_EXTRA_INDEX_URL=<the CUDA 12.6 index on PyTorch's install page> .
#
# Any base with Python 3.11+, venv and bash will do. Torch's wheels bring CUDA, and the node its driver.
ARG BASE_IMAGE=python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS tools
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# With this variable, bytecode is matched to its source by a hash. Copying between stages can round
# a file's time, and every pod would then compile that module again.
ENV SOURCE_DATE_EPOCH=315532800
WORKDIR /source
COPY pyproject.toml constraints.txt ./
RUN python3 -m venv /opt/venv && python3 -c 'import tomllib; \
project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
extras = project["optional-dependencies"]; \
names = ["delta", "federated", "kuberay", "lmdb", "mlflow", "mongodb", "sql"]; \
print(*project["dependencies"], *(line for name in names for line in extras[name]), \
sep="\n")' > requirements.txt

FROM tools AS cpu-dependencies
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX=0
# Naming the CPU build makes a missing index an error, rather than gigabytes of CUDA.
RUN pip install -c constraints.txt -r requirements.txt "$(grep '^torch==' constraints.txt)+cpu"

FROM tools AS cuda-dependencies
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX=0
ARG CUDA_BUILD
RUN pip install -c constraints.txt -r requirements.txt \
    "$(grep '^torch==' constraints.txt)${CUDA_BUILD:++$CUDA_BUILD}"

FROM tools AS package
ARG PIP_EXTRA_INDEX_URL
ARG PIP_FIND_LINKS
ARG PIP_NO_INDEX=0
COPY README.md LICENSE ./
COPY cli cli
COPY components components
COPY core core
COPY pipelines pipelines
RUN pip install --no-deps --prefix /package .

FROM ${BASE_IMAGE} AS runtime
# The official Python images have no bytecode for the standard library, and a pod cannot write any.
RUN SOURCE_DATE_EPOCH=315532800 python3 -c 'import compileall, re, sysconfig; \
compileall.compile_dir(sysconfig.get_path("stdlib"), rx=re.compile("/tests?/"), quiet=2)'
# Only /tmp is written to. USER is for libraries that ask for a name, which this uid lacks.
ENV PATH=/opt/venv/bin:$PATH HOME=/tmp USER=userfold PYTHONUNBUFFERED=1 PYTHONPATH=/opt/models
# Torch would build some CUDA kernels on first use, and the image has no compiler.
ENV TORCH_DISABLE_NATIVE_JIT=1
WORKDIR /tmp
USER 65532:65532
CMD ["userfold", "--help"]

# Dependencies and code are separate layers, so a change of code pushes a small one.
FROM runtime AS cpu
COPY --from=cpu-dependencies /opt/venv /opt/venv
COPY --from=package /package /opt/venv

FROM runtime AS cuda
# Where some clusters, GKE among them, mount the node's driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=cuda-dependencies /opt/venv /opt/venv
COPY --from=package /package /opt/venv
