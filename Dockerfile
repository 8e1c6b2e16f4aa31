FROM python:3.11-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/migwright \
    && /opt/migwright/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/migwright /opt/migwright
ENV PATH=/opt/migwright/bin:$PATH
USER 65532
ENTRYPOINT ["migwright"]
