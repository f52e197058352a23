#!/usr/bin/env bash
# Installs the wheel into a new environment of the Python in $1. Then, from an empty directory,
# trains quickstart through DGL and scores an image with the default checkpoint.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/empty"
cd "$scratch/empty"

"$1" -m venv ../venv
source ../venv/bin/activate
python --version
pip wheel --quiet --no-deps --wheel-dir ../dist "$checkout"
pip install --quiet --no-compile ../dist/*.whl

export ZOO_CACHE=$scratch/cache
zoo train quickstart --device cpu --format json > metrics.json
zoo score "$checkout/docs/explain.jpg" --format json > score.json
python - <<'PYTHON'
import json
from pathlib import Path

metrics = json.loads(Path("metrics.json").read_text())
assert metrics["message_passing"] == ["dgl"], metrics
assert metrics["test"]["srcc"] > 0.8, metrics
row = json.loads(Path("score.json").read_text())
assert 0 < row["score"] < 100, row
print(f"quickstart test SRCC {metrics['test']['srcc']:.3f}; score {row['score']:.2f}")
PYTHON
