"""The default of each setting, stated once for the command line, the web API and Python.

Every command imports this module as it starts, so the module imports no library.
"""

from typing import Final

# Where things are.
DATABASE_FILE: Final = "skewlight.db"
DATABASE_URL: Final = f"sqlite:///{DATABASE_FILE}"
LISTEN_ADDRESS: Final = "127.0.0.1:8642"
PROMETHEUS_URL: Final = "http://localhost:9090"

# Registering a model and explaining its predictions.
MODEL_VERSION: Final = "1"
THRESHOLD: Final = 0.5
METHOD: Final = "auto"
MAX_ERROR: Final = 0.05
BUDGET: Final = 65_536
RESIZE: Final = "bilinear"
PADDING_ID: Final = 0

# Running the service.
ROLES: Final = ("consumer", "worker", "monitor", "web")
SAMPLE_RATE: Final = 0.01
MAX_BACKLOG: Final = 100_000
KAFKA_START: Final = "earliest"
PAIR_TIMEOUT_SECONDS: Final = 3_600
LEASE_SECONDS: Final = 30
MODEL_TIMEOUT_SECONDS: Final = 30.0
SILENT_AFTER_SECONDS: Final = 900
LABEL_MATURITY_SECONDS: Final = 0
SILENCE_SECONDS: Final = 86_400

# Signing in through a proxy.
USER_HEADER: Final = "X-Forwarded-User"
PROXY_ROLE: Final = "viewer"

# Analysing a decision or the review queue.
COUNTERFACTUAL_COUNT: Final = 3
COUNTERFACTUAL_MOST_CHANGES: Final = 6
ANCHOR_PRECISION: Final = 0.95
LIME_TERMS: Final = 8
SIMILAR_COUNT: Final = 5
SUMMARY_COUNT: Final = 5
