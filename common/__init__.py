"""The errors and file handling that every other part shares."""

import os

# Otherwise onnxruntime reports on each model to its maker. It reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
