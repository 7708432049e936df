import type { Dashboard, GraphFieldConfig, Panel } from "@grafana/schema";
import type { Options as BarGauge } from "@grafana/schema/dist/esm/raw/composable/bargauge/panelcfg/x/BarGaugePanelCfg_types.gen";
import type { Options as Stat } from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type { Options as TimeSeries } from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

// JSON holds an enum's value, where the types ask for its member.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

// The schema leaves these two open to each data source's own keys.
type Open<T> = T extends { list?: (infer Item)[] } ? { list: (Item & Record<string, unknown>)[] } : never;

export type Board = Omit<Json<Dashboard>, "annotations" | "templating" | "panels"> & {
  annotations: Open<Json<Required<Dashboard>["annotations"]>>;
  templating: Open<Json<Required<Dashboard>["templating"]>>;
  panels: Json<Panel>[];
};
export type Options = { timeseries: Json<TimeSeries>; stat: Json<Stat>; bargauge: Json<BarGauge> };
export type Graph = Json<GraphFieldConfig>;
