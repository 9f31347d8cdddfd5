/** The team's sandboxes: those that run or are paused, and those that have ended. */
import { type ReactNode, useState } from "react";
import { get, list, query, route } from "../api/client.ts";
import { FAST, SLOW, STEADY, useQuery } from "../api/query.ts";
import type { Metric, Sandbox } from "../api/types.ts";
import { bytes, count, nameOf, percent, shortId, span } from "../format.ts";
import { Button } from "../ui/button.tsx";
import { Menu } from "../ui/fields.tsx";
import { Card, type Column, Meter, Page, Table } from "../ui/layout.tsx";
import { Link, Tabs, usePlace } from "../ui/router.tsx";
import { Badge, Empty, Loaded } from "../ui/states.tsx";
import { Moment, Text } from "../ui/text.tsx";
import { CreateSandbox, SandboxActions, useLanes } from "./sandbox/actions.tsx";

/** The most for which one request gives metrics. */
const PAGE_SIZE = 100;

const STATES: [string, string][] = [
  ["", "Any state"],
  ["running", "Running"],
  ["paused", "Paused"],
];

const ORDERS: [string, string][] = [
  ["", "Newest first"],
  ["cpu", "Most CPU"],
  ["memory", "Most memory"],
];

type Samples = Partial<Record<string, Metric>>;

async function sample(sandboxes: Sandbox[], signal: AbortSignal): Promise<Samples> {
  const ids = sandboxes.flatMap(({ state, sandboxID }) => (state === "running" ? sandboxID : []));
  const samples: Samples = {};
  while (ids.length > 0) {
    const path = `/sandboxes/metrics${query({ sandbox_ids: ids.splice(0, PAGE_SIZE).join() })}`;
    Object.assign(samples, (await get<{ sandboxes: Samples }>(path, signal)).sandboxes);
  }
  return samples;
}

/** It ranks seldom, since that asks every sandbox, and moves rows from under the pointer. */
function useRanked(all: Sandbox[], order: string): Sandbox[] {
  const samples = useQuery(order, SLOW, (signal) => sample(order ? all : [], signal)).data;
  const weightOf = ({ sandboxID, cpuCount }: Sandbox): number => {
    const { cpuUsedPct = 0, memUsed = 0 } = samples?.[sandboxID] ?? {};
    return order === "cpu" ? cpuUsedPct * cpuCount : memUsed;
  };
  return all.toSorted((a, b) => weightOf(b) - weightOf(a));
}

const labelsOf = ({ metadata }: Sandbox): string[] =>
  Object.entries(metadata).flatMap(([key, value]) => (key.startsWith("glovebox.") ? [] : `${key}=${value}`));

const NAME: Column<Sandbox> = [
  "Sandbox",
  (sandbox) => (
    <>
      <Link className="strong" to={route`/sandboxes/${sandbox.sandboxID}`}>
        {nameOf(sandbox)}
      </Link>
      <small className="clipped">
        <Text>
          {[...(sandbox.name ? [shortId(sandbox.sandboxID)] : []), ...labelsOf(sandbox)]
            .join(" · ")
            .slice(0, 200)}
        </Text>
      </small>
    </>
  ),
  "wide",
];

const TEMPLATE: Column<Sandbox> = [
  "Template",
  ({ templateID, lane }) => (
    <>
      <Text>{templateID}</Text>
      <small>{lane}</small>
    </>
  ),
];

export default function Sandboxes(): ReactNode {
  const showsEnded = usePlace().search.has("ended");
  return (
    <Page title="Sandboxes" actions={<CreateSandbox />}>
      <Tabs
        label="Sandboxes"
        tabs={[
          ["Live", "/sandboxes", !showsEnded],
          ["Ended", "/sandboxes?ended", showsEnded],
        ]}
      />
      <Card>{showsEnded ? <Ended /> : <Live />}</Card>
    </Page>
  );
}

function Live(): ReactNode {
  const sandboxes = useQuery("live", FAST, (signal) => list<Sandbox>("/v2/sandboxes", signal));
  return (
    <Loaded query={sandboxes}>
      {(all) =>
        all.length > 0 ? (
          <LiveTable all={all} />
        ) : (
          <Empty
            icon="box"
            title="No sandboxes are running"
            command="glovebox run -- python3 -c 'print(6*7)'"
          >
            Each one that an SDK, an agent or the command line creates appears here.
          </Empty>
        )
      }
    </Loaded>
  );
}

function LiveTable({ all }: { all: Sandbox[] }): ReactNode {
  const [text, setText] = useState("");
  const [state, setState] = useState("");
  const [order, setOrder] = useState("");
  const [page, setPage] = useState(0);
  const lanes = useLanes();
  const words = text.toLowerCase().split(/\s+/);
  const matching = useRanked(all, order).filter((each) => {
    const facts = [each.sandboxID, each.name, each.templateID, each.lane, ...labelsOf(each)]
      .join(" ")
      .toLowerCase();
    return (!state || each.state === state) && words.every((word) => facts.includes(word));
  });
  const lastPage = Math.max(0, Math.ceil(matching.length / PAGE_SIZE) - 1);
  const at = Math.min(page, lastPage);
  const rows = matching.slice(at * PAGE_SIZE, (at + 1) * PAGE_SIZE);
  const metrics = useQuery("metrics", FAST, (signal) => sample(rows, signal));
  const reorder = (chosen: string): void => {
    setOrder(chosen);
    setPage(0);
  };

  const gauge =
    (read: (metric: Metric) => [used: number, of: number, words: string]) =>
    (sandbox: Sandbox): ReactNode => {
      const metric = sandbox.state === "running" && metrics.data?.[sandbox.sandboxID];
      if (!metric) return <span className="gauge faint">–</span>;
      const [used, of, figure] = read(metric);
      return (
        <span className="gauge">
          {figure}
          <Meter used={used} of={of} />
        </span>
      );
    };
  const columns: Column<Sandbox>[] = [
    NAME,
    ["State", (sandbox) => <Badge>{sandbox.state}</Badge>],
    TEMPLATE,
    ["CPU", gauge(({ cpuUsedPct }) => [cpuUsedPct, 100, percent(cpuUsedPct)])],
    ["Memory", gauge(({ memUsed, memTotal }) => [memUsed, memTotal, bytes(memUsed)])],
    ["Started", ({ startedAt }) => <Moment at={startedAt} />],
    [
      "Timeout",
      (sandbox) =>
        sandbox.state === "running" ? <Moment at={sandbox.endAt} /> : <span className="faint">–</span>,
    ],
    [
      "Actions",
      (sandbox) => (
        <SandboxActions sandbox={sandbox} lane={lanes?.find(({ name }) => name === sandbox.lane)} isCompact />
      ),
      "buttons",
    ],
  ];

  return (
    <>
      <div className="card-head">
        <div className="toolbar">
          <Search hint="Filter by name, id, template or metadata" text={text} onChange={setText} />
          <Menu label="State" value={state} choices={STATES} onChange={setState} />
          <Menu label="Order" value={order} choices={ORDERS} onChange={reorder} />
        </div>
        <span className="faint">
          {matching.length < all.length && `${matching.length} of `}
          {count(all.length, "sandbox", "sandboxes")}
        </span>
      </div>
      <Table
        label="Live sandboxes"
        rows={rows}
        keyOf={({ sandboxID }) => sandboxID}
        columns={columns}
        empty={<Empty icon="box" title="No sandbox matches the filter" />}
      />
      <Pager at={at} last={lastPage} onTurn={setPage} />
    </>
  );
}

const ENDED: Column<Sandbox>[] = [
  NAME,
  TEMPLATE,
  ["Why it ended", ({ endReason = "" }) => endReason.replaceAll("_", " ")],
  ["Lasted", ({ startedAt, endAt }) => span((Date.parse(endAt) - Date.parse(startedAt)) / 1000), "number"],
  ["Ended", ({ endAt }) => <Moment at={endAt} />],
];

function Ended(): ReactNode {
  const [text, setText] = useState("");
  const reference = text.trim() || undefined;
  const found = useQuery<Sandbox[]>(`/lookup/sandboxes${query({ reference })}`, STEADY);
  const empty = reference ? (
    <Empty icon="clock" title="No ended sandbox has that name or id" />
  ) : (
    <Empty icon="clock" title="No sandbox has ended yet">
      When one does, this says why, and its commands can still be replayed.
    </Empty>
  );
  return (
    <>
      <div className="card-head">
        <div className="toolbar">
          <Search hint="Find by name, or the start of an id" text={text} onChange={setText} />
        </div>
        {found.data?.length === PAGE_SIZE && <span className="faint">The latest {PAGE_SIZE}</span>}
      </div>
      <Loaded query={found}>
        {(rows) => (
          <Table
            label="Ended sandboxes"
            rows={rows.filter(({ state }) => state === "ended")}
            keyOf={({ sandboxID }) => sandboxID}
            columns={ENDED}
            empty={empty}
          />
        )}
      </Loaded>
    </>
  );
}

function Search({
  hint,
  text,
  onChange,
}: {
  hint: string;
  text: string;
  onChange: (text: string) => void;
}): ReactNode {
  return (
    <input
      type="search"
      aria-label={hint}
      placeholder={hint}
      maxLength={256}
      value={text}
      onChange={({ target }) => onChange(target.value)}
    />
  );
}

function Pager({ at, last, onTurn }: { at: number; last: number; onTurn: (to: number) => void }): ReactNode {
  if (last === 0) return null;
  return (
    <div className="card-foot">
      <Button
        label="Previous"
        look="small"
        obstacle={at === 0 && "This is the first page."}
        onPress={() => onTurn(at - 1)}
      />
      <Button
        label="Next"
        look="small"
        obstacle={at === last && "This is the last page."}
        onPress={() => onTurn(at + 1)}
      />
    </div>
  );
}
