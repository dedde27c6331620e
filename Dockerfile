FROM python:3.13-slim
COPY pyproject.toml README.md LICENSE constraints.txt /src/
COPY kbackup /src/kbackup
COPY plugins /src/plugins
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[cloud]' && rm -r /src
COPY --from=restic/restic:0.18.1 /usr/bin/restic /usr/bin/restic
USER 65532:65532
ENTRYPOINT ["python", "-m", "kbackup"]
