FROM python:3.13-slim
COPY pyproject.toml README.md LICENSE constraints.txt /src/
COPY kbackup /src/kbackup
COPY plugins /src/plugins
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[cloud,sandbox]' && rm -r /src
# The control plane for drills. An empty version leaves it out, and each drill then fetches one.
ARG SANDBOX_VERSION=1.34
RUN [ -z "$SANDBOX_VERSION" ] || python -m kbackup.sandbox._install "$SANDBOX_VERSION" /usr/local/bin
COPY --from=restic/restic:0.18.1 /usr/bin/restic /usr/bin/restic
USER 65532:65532
ENTRYPOINT ["python", "-m", "kbackup"]
