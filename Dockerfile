FROM python:3.11.14-slim-bookworm AS build
RUN python -m venv /opt/jobmeter
WORKDIR /source
COPY . .
RUN /opt/jobmeter/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11.14-slim-bookworm
# A named volume takes its owner from the folder that it is first mounted on.
RUN useradd --uid 10001 --create-home jobmeter && install -d -o jobmeter /data /dashboards
COPY --from=build /opt/jobmeter /opt/jobmeter
ENV PATH=/opt/jobmeter/bin:$PATH JOBMETER_DATA_DIR=/data JOBMETER_METRICS_ADDRESS=127.0.0.1:9464
USER jobmeter
WORKDIR /data
HEALTHCHECK --interval=10s --timeout=10s --start-period=90s \
    CMD ["python", "-c", "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:9464/health')"]
ENTRYPOINT ["jobmeter"]
CMD ["run"]
