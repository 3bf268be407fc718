# Debian keeps only the newest version of a package, so a pinned one would soon fail to install.
# hadolint global ignore=DL3008
FROM python:3.13-slim-trixie

ENV PYTHONUNBUFFERED=1 \
    WAKELINE_CACHE_DIR=/opt/wakeline \
    WAKELINE_DATA_DIR=/data

# For tools with isolation="sandbox". The container must also be allowed user namespaces: see docs/isolation.md.
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap \
    && rm -rf /var/lib/apt/lists/*

COPY . /src

# Installing mongod now lets a container start with no network.
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[anthropic,google,mcp,otel]" \
    && python -c "from wakeline.storage.mongod_install import find_mongod; find_mongod()" \
    && useradd --uid 1000 --create-home wakeline \
    && install -d -o wakeline -g wakeline /data /app

# The same for GraphiQL's files. npm is needed only to fetch them.
RUN apt-get update \
    && apt-get install -y --no-install-recommends npm \
    && python -c "from wakeline.server.http.graphiql_install import install; install()" \
    && apt-get purge -y --auto-remove npm \
    && rm -rf /var/lib/apt/lists/* /root/.npm

# The server listens on this address only with authentication, such as WAKELINE_API_KEYS.
ENV WAKELINE_HOST=0.0.0.0 \
    WAKELINE_PORT=8000

USER 1000
WORKDIR /app
VOLUME /data
EXPOSE 8000

HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['WAKELINE_PORT']), timeout=4); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]

ENTRYPOINT ["wakeline"]
CMD ["serve"]
