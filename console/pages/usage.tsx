/** What was used, day by day, and what that costs. */
import { type ReactNode, useState } from "react";
import { get, query } from "../api/client.ts";
import { SLOW, useQuery } from "../api/query.ts";
import { useRefusal } from "../api/session.ts";
import type { Usage as Report } from "../api/types.ts";
import { amount, bytes, money } from "../format.ts";
import { Chart } from "../ui/chart.tsx";
import { Menu } from "../ui/fields.tsx";
import { Card, type Column, Figures, Page, Table } from "../ui/layout.tsx";
import { Empty, Loaded } from "../ui/states.tsx";
import { Text } from "../ui/text.tsx";

const DAY_MS = 86_400_000;

type Dimension = "template" | "day" | "state" | "team";
type Group = Report["groups"][number];

const PERIODS = ["7", "30", "90"].map((days): [string, string] => [days, `Last ${days} days`]);
const SCOPES: [string, string][] = [
  ["", "This team"],
  ["/control", "All teams"],
];

const dayOf = (ms: number): string => new Date(ms).toISOString().slice(0, 10);
const hours = (seconds: number): string => amount(seconds / 3600);

export default function Usage(): ReactNode {
  const [period, setPeriod] = useState("30");
  const [scope, setScope] = useState("");
  const [by, setBy] = useState<Dimension>("template");
  const isOperator = !useRefusal("operator");
  const report = (dimension: Dimension, signal: AbortSignal): Promise<Report> =>
    get(
      `${scope}/usage${query({ from: dayOf(Date.now() - (Number(period) - 1) * DAY_MS), by: dimension })}`,
      signal,
    );
  const daily = useQuery(`daily ${scope} ${period}`, SLOW, (signal) => report("day", signal));
  const grouped = useQuery(`${by} ${scope} ${period}`, SLOW, (signal) => report(by, signal));

  const dimensions = ["template", "day", "state", "team"].map((each): [string, string] => [
    each,
    `By ${each}`,
  ]);
  const columns: Column<Group>[] = [
    [by[0]!.toUpperCase() + by.slice(1), (group) => <Text>{group[by] || "(stored data)"}</Text>, "wide"],
    ["Sandboxes", ({ sandboxes }) => amount(sandboxes), "number"],
    ["vCPU hours", ({ reserved }) => hours(reserved.vcpuSeconds), "number"],
    ["Of those, busy", ({ used }) => hours(used.vcpuSeconds), "number"],
    ["GiB hours", ({ reserved }) => hours(reserved.memoryGibSeconds), "number"],
    ["Egress", ({ egressBytes }) => bytes(egressBytes), "number"],
    ["Cost", ({ cost }) => <span className="strong">{money(cost)}</span>, "number"],
  ];
  const prices =
    daily.data &&
    `: ${daily.data.prices.vcpuHour} a vCPU hour, ${daily.data.prices.memoryGibHour} a GiB hour`;
  const controls = (
    <>
      {isOperator && <Menu label="Teams" value={scope} choices={SCOPES} onChange={setScope} />}
      <Menu label="Period" value={period} choices={PERIODS} onChange={setPeriod} />
    </>
  );
  return (
    <Page
      title="Usage and cost"
      about={`By the second, at the operator's prices${prices ?? ""}. Days are in UTC.`}
      actions={controls}
    >
      <Loaded query={daily}>{(data) => <Summary report={data} dayCount={Number(period)} />}</Loaded>
      <Card
        title="Breakdown"
        aside={
          <Menu
            label="Grouping"
            value={by}
            choices={dimensions}
            onChange={(chosen) => setBy(chosen as Dimension)}
          />
        }
      >
        <Loaded query={grouped}>
          {({ groups }) => (
            <Table
              label="Breakdown"
              rows={groups}
              keyOf={(group) => String(groups.indexOf(group))}
              columns={columns}
              empty={
                <Empty icon="chart" title="Nothing was used in this period" command="glovebox run -- sleep 5">
                  A sandbox is counted from its first second.
                </Empty>
              }
            />
          )}
        </Loaded>
      </Card>
    </Page>
  );
}

function Summary({
  report: { groups, total, to },
  dayCount,
}: {
  report: Report;
  dayCount: number;
}): ReactNode {
  const today = Date.parse(to);
  const days = Array.from({ length: dayCount }, (_, index) => today - (dayCount - 1 - index) * DAY_MS);
  const byDay = new Map(groups.map((group) => [group.day, group]));
  const each = (read: (group: Group) => number): number[] =>
    days.map((day) => byDay.get(dayOf(day))).map((group) => (group ? read(group) : 0));
  const shared = { times: days.map((day) => day / 1000), isDaily: true };
  const held = (title: string, kind: keyof Group["used"]): ReactNode => (
    <Chart
      {...shared}
      title={title}
      format={amount}
      series={[
        ["reserved", each(({ reserved }) => reserved[kind] / 3600)],
        ["used", each(({ used }) => used[kind] / 3600)],
      ]}
    />
  );
  return (
    <>
      <Figures
        figures={[
          ["Cost", money(total.cost), `${money(total.cost / dayCount)} a day on average`],
          ["Sandboxes", amount(total.sandboxes), `${hours(total.seconds)} hours in all`],
          ["vCPU hours", hours(total.reserved.vcpuSeconds), `${hours(total.used.vcpuSeconds)} of them busy`],
          [
            "Memory, in GiB hours",
            hours(total.reserved.memoryGibSeconds),
            `${hours(total.used.memoryGibSeconds)} of them used`,
          ],
        ]}
      />
      <Chart {...shared} title="Cost a day" format={money} series={[["", each(({ cost }) => cost)]]} />
      <div className="pair">
        {held("vCPU hours", "vcpuSeconds")}
        {held("GiB hours", "memoryGibSeconds")}
      </div>
    </>
  );
}
