FROM python:3.13-slim AS build
WORKDIR /src
COPY requirements/run.txt requirements.txt
RUN python -m venv /opt/leastwise \
    && /opt/leastwise/bin/pip install --no-cache-dir --requirement requirements.txt
COPY pyproject.toml README.md ./
COPY app app
RUN /opt/leastwise/bin/pip install --no-cache-dir --no-deps .

FROM python:3.13-slim
RUN useradd --create-home --uid 10001 leastwise
COPY --from=build /opt/leastwise /opt/leastwise
ENV PATH=/opt/leastwise/bin:$PATH \
    LEASTWISE_HOST=0.0.0.0 \
    LEASTWISE_PORT=8000 \
    MPLCONFIGDIR=/tmp/matplotlib
USER 10001
EXPOSE 8000
# http.client, unlike urllib, never sends this through a proxy.
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s \
    CMD ["python", "-c", "import os, http.client as h; c = h.HTTPConnection('127.0.0.1', int(os.environ['LEASTWISE_PORT'])); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
CMD ["leastwise", "serve"]
