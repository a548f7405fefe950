#!/usr/bin/env bash
# Derives the JSON Schema that the dashboards are tested against from the types in Grafana's own
# npm package, @grafana/schema (Apache-2.0). Run it to move to a newer Grafana. Needs npm.
set -euo pipefail

readonly GRAFANA=13.2.3
output=$(dirname "$(dirname "$(realpath "$0")")")/crates/confed/tests/install/grafana.schema.json
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
npm install --silent --ignore-scripts "@grafana/schema@$GRAFANA" ts-json-schema-generator@2.4.0

# Grafana types a panel's options apart from the dashboard, so join them by the panel's type.
raw=./node_modules/@grafana/schema/dist/types/raw
cat >dashboard.ts <<END
import * as grafana from '$raw/dashboard/x/types.gen';
import * as stat from '$raw/composable/stat/panelcfg/x/types.gen';
import * as table from '$raw/composable/table/panelcfg/x/types.gen';
import * as timeline from '$raw/composable/statetimeline/panelcfg/x/types.gen';
import * as series from '$raw/composable/timeseries/panelcfg/x/types.gen';

type Typed<Type, Options, Custom> = Omit<grafana.Panel, 'type' | 'options' | 'fieldConfig'> & {
  type: Type;
  options: Partial<Options>;
  fieldConfig: Omit<grafana.FieldConfigSource, 'defaults'> & {
    defaults: Omit<grafana.FieldConfig, 'custom'> & { custom?: Partial<Custom> };
  };
};
export type TypedDashboard = Omit<grafana.Dashboard, 'panels'> & {
  panels: Array<
    | grafana.RowPanel
    | Typed<'stat', stat.Options, {}>
    | Typed<'table', table.Options, {}>
    | Typed<'state-timeline', timeline.Options, timeline.FieldConfig>
    | Typed<'timeseries', series.Options, series.FieldConfig>
  >;
};
END
npx ts-json-schema-generator --no-type-check --jsDoc none --expose export \
  --path dashboard.ts --type TypedDashboard --out schema.json
NOTICE="Derived by scripts/grafana-schema.sh from @grafana/schema $GRAFANA, copyright Grafana Labs, Apache-2.0." \
  node -p 'JSON.stringify({description: process.env.NOTICE, ...require("./schema.json")})' >"$output"
