/** `glovebox usage`. */
import type { Home } from "../home.ts";
import type { Held, Usage } from "../sdk/wire.ts";
import { TeamClient } from "./team-client.ts";
import { formatBytes, formatPercent, note, printJson, printLines, printList } from "./terminal.ts";

const METADATA = /^metadata\./i;

export interface UsageOptions {
  by?: string[];
  team?: string;
  from?: string;
  to?: string;
  json?: boolean;
  csv?: boolean;
}

type Group = Usage["groups"][number];

export async function showUsage(home: Home, options: UsageOptions): Promise<void> {
  const { from, to } = options;
  const by = [
    ...new Set((options.by ?? ["team"]).flatMap((each) => each.split(",").map((name) => name.trim()))),
  ];
  const api = await TeamClient.open(home, options);
  const report = await api.call<Usage>("GET", api.scoped("/usage", { from, to, by: by.join() }));
  if (options.json) return printJson(report);
  await (options.csv ? printCsv(by, report) : printTable(by, report));
}

function labelOf(group: Group, name: string): string {
  return group[METADATA.test(name) ? "metadata" : (name.toLowerCase() as "team")] ?? "";
}

async function printTable(by: string[], { from, to, groups, total }: Usage): Promise<void> {
  const hours = (seconds: number): string => (seconds / 3600).toFixed(2);
  const both = (name: keyof Held) => (group: Group) =>
    `${hours(group.used[name])} / ${hours(group.reserved[name])}`;
  const labels = by.map((name, index) => [
    METADATA.test(name) ? name : name.toUpperCase(),
    (group: Group) => (group === total && index === 0 ? "TOTAL" : labelOf(group, name)),
  ]);
  const columns: Record<string, (group: Group) => string> = {
    ...Object.fromEntries(labels),
    SANDBOXES: ({ sandboxes }) => String(sandboxes),
    HOURS: ({ seconds }) => hours(seconds),
    "VCPU-H": both("vcpuSeconds"),
    "MEMORY GIB-H": both("memoryGibSeconds"),
    ...(total.reserved.gpuSeconds > 0 && { "GPU-H": both("gpuSeconds") }),
    "STORAGE GIB-H": both("storageGibSeconds"),
    EGRESS: ({ egressBytes }) => formatBytes(egressBytes),
    COST: ({ cost }) => cost.toFixed(total.cost < 1 ? 4 : 2),
    ...(total.reserved.gpuSeconds > 0 && {
      "GPU BUSY": ({ gpuBusyFraction }: Group) => formatPercent(gpuBusyFraction),
      "PER BUSY GPU-H": ({ costPerBusyGpuHour }: Group) => costPerBusyGpuHour?.toFixed(2) ?? "",
    }),
  };
  note(`From ${from} to ${to}, in UTC. Each pair is used / reserved.`);
  await printList([...groups, total], columns, {});
}

function printCsv(by: string[], { groups, total }: Usage): Promise<void> {
  const figuresOf = ({
    sandboxes,
    seconds,
    reserved,
    used,
    egressBytes,
    ingressBytes,
    billable,
    cost,
    gpuBusyFraction,
    costPerBusyGpuHour,
  }: Group) =>
    Object.entries({
      sandboxes,
      seconds,
      ...prefixed("reserved", reserved),
      ...prefixed("used", used),
      egressBytes,
      ingressBytes,
      ...prefixed("billable", billable),
      cost,
      gpuBusyFraction,
      costPerBusyGpuHour,
    });
  const headings = figuresOf(total).map(([name]) => name.replaceAll(/[A-Z]/g, "_$&").toLowerCase());
  const rows = groups.map((group) => [
    ...by.map((name) => cellOf(labelOf(group, name))),
    ...figuresOf(group).map(([, amount]) => amount?.toFixed(8).replace(/\.?0+$/, "") ?? ""),
  ]);
  return printLines([[...by.map(cellOf), ...headings], ...rows].map((cells) => cells.join(",")));
}

function prefixed(prefix: string, figures: Held | Group["billable"]): Record<string, number> {
  return Object.fromEntries(Object.entries(figures).map(([name, amount]) => [`${prefix}_${name}`, amount]));
}

/** A spreadsheet would run a cell that starts like a formula. */
function cellOf(text: string): string {
  const inert = /^\s*[=+\-@]/.test(text) ? `'${text}` : text;
  return /[",;]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}
