FROM python:3.12.11-slim-bookworm

# LightGBM and XGBoost need OpenMP. A new volume takes its owner from the folder it is mounted on.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 skewlight \
    && install --directory --owner skewlight /data /data/bundles /data/keys /data/provisioned

ARG EXTRAS=postgres,sklearn,xgboost,lightgbm,onnx
COPY pyproject.toml constraints.txt README.md /source/
COPY skewlight /source/skewlight
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[$EXTRAS]" \
    && rm -rf /source

USER skewlight
WORKDIR /data
EXPOSE 8642
ENTRYPOINT ["skewlight"]
