#!/usr/bin/env bash
# Installs Nomad, a Kubernetes API server and Prometheus from conda-forge into build/schedulers/conda.
set -euo pipefail

packages=(nomad=1.11.3 kubernetes-server=1.34.3 etcd=3.4.16 prometheus=2.34.0)
prefix="$(cd "$(dirname "$0")/../.." && pwd)/build/schedulers/conda"

if [[ "$(cat "$prefix/installed" 2>/dev/null)" == "${packages[*]}" ]]; then
    exit 0
fi
conda="$(command -v micromamba || command -v mamba || command -v conda)" || {
    echo "The scheduler tests need micromamba, mamba or conda on the PATH." >&2
    exit 1
}
rm -rf "$prefix"
"$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
echo "${packages[*]}" > "$prefix/installed"
