#!/usr/bin/env bash
# Writes the two generated folders, under ROOT if one is given:
#
#   charts/confed/files   copies of config/{crd,alerts,dashboards}, as Helm reads only inside a chart
#   config/install        the chart with its default values, for kubectl apply -k
set -euo pipefail

cd "${1:-$(dirname "$0")/..}"
rm -rf charts/confed/files config/install
mkdir -p charts/confed/files config/install
(cd config && cp --parents crd/*.yaml alerts/rules.yaml dashboards/*.json ../charts/confed/files)

{
  echo "# Generated from charts/confed by \`make generate\`."
  helm template confed charts/confed --namespace confed-system --set crds.install=false |
    sed -e '/^ *$/d' -e '/^# Source: /d' -e '/^ *helm\.sh\/chart: /d' -e '/^ *app\.kubernetes\.io\/managed-by: /d'
} >config/install/confed.yaml
