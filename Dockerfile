FROM node:22-slim AS dashboard
WORKDIR /source/web
COPY web .
RUN npm ci && npm run build

FROM python:3.13-slim AS build
RUN pip install --no-cache-dir uv
WORKDIR /source
COPY pyproject.toml uv.lock hatch_build.py README.md LICENSE ./
COPY src src
COPY --from=dashboard /source/src src
RUN UV_PROJECT_ENVIRONMENT=/opt/meterbook \
    uv sync --frozen --no-dev --no-editable --compile-bytecode --all-extras

FROM python:3.13-slim
COPY --from=build /opt/meterbook /opt/meterbook
RUN useradd --system --uid 10001 meterbook && install -d -o meterbook -m 700 /data
USER meterbook
ENV PATH=/opt/meterbook/bin:$PATH METERBOOK_DATA=/data METERBOOK_LISTEN=0.0.0.0:27300
VOLUME /data
EXPOSE 27300
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:27300/health')"]
ENTRYPOINT ["meterbook"]
CMD ["serve"]
