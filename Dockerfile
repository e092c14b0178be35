# Any image with a shell, CA certificates, and Python 3.11 or later with venv.
ARG BASE=docker.io/library/python:3.13-slim

FROM ${BASE} AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
# pip has an environment of its own, so that it stays out of the image.
RUN python3 -m venv /opt/tools \
    && /opt/tools/bin/pip install --quiet hatchling \
    && python3 -m venv --without-pip /opt/moorage
COPY pyproject.toml requirements.lock ./
RUN python3 -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
        print(*p["dependencies"], *p["optional-dependencies"]["flyte"], sep="\n")' > requirements.txt \
    && /opt/tools/bin/pip --python /opt/moorage/bin/python install --quiet --compile \
        --requirement requirements.txt --constraint requirements.lock

FROM dependencies AS project
COPY . .
RUN /opt/tools/bin/hatchling build --target wheel \
    && /opt/tools/bin/pip --python /opt/moorage/bin/python install --quiet --compile \
        --no-deps --no-warn-script-location --root /staged dist/*.whl

FROM ${BASE}
# The official image has no bytecode, and on a read-only root every start would compile it anew.
RUN python3 -m compileall -q -x '/(tests?|site-packages)/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=dependencies /opt/moorage /opt/moorage
COPY --from=project /staged/opt/moorage /opt/moorage
ENV PATH=/opt/moorage/bin:/usr/local/bin:/usr/bin:/bin
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["moorage"]
CMD ["run"]
