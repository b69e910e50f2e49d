# The server, on the CPU:
#   docker build -t headrace .
#   docker run -p 127.0.0.1:8000:8000 -e HEADRACE_API_KEY -v "$PWD:/models:ro" headrace model.onnx
FROM python:3.13-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++ nasm && rm -rf /var/lib/apt/lists/*
COPY . /source
RUN python -m venv /opt/headrace && /opt/headrace/bin/pip install --no-cache-dir /source

FROM python:3.13-slim
COPY --from=build /opt/headrace /opt/headrace
ENV PATH=/opt/headrace/bin:$PATH HEADRACE_CACHE_DIR=/home/headrace/.cache/headrace
RUN useradd --create-home headrace
USER headrace
WORKDIR /models
EXPOSE 8000
HEALTHCHECK --start-period=2m \
  CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')"]
# A published port reaches only an address beyond the container's loopback, and there the server insists on a key.
ENTRYPOINT ["headrace", "serve", "--host", "0.0.0.0"]
