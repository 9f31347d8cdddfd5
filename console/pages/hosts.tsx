/** Each host's capacity, pools, lanes and cards. */
import type { ReactNode } from "react";
import { change, route } from "../api/client.ts";
import { STEADY, useQuery } from "../api/query.ts";
import { useRefusal } from "../api/session.ts";
import type { Capabilities, Lane, Pool } from "../api/types.ts";
import { amount, count, duration, mebibytes, percent, shortId, span } from "../format.ts";
import { Button } from "../ui/button.tsx";
import { Ask, type Values } from "../ui/dialog.tsx";
import { Field } from "../ui/fields.tsx";
import { Card, type Column, Figures, Meter, Page, Table } from "../ui/layout.tsx";
import { Badge, Empty, Loaded } from "../ui/states.tsx";
import { Text } from "../ui/text.tsx";

interface TeamsPool extends Pool {
  team?: string;
}

interface Host extends Capabilities {
  hostID: string;
  /** Only in a cluster, like the next three. */
  name?: string;
  region?: string;
  state?: string;
  team?: string;
  version: string;
  running: number;
  paused: number;
  pools: TeamsPool[];
  machine?: { name: string; uptimeSeconds: number; load: number; freeMemoryMB: number; freeDiskMB: number };
}

interface Gpu {
  cardID: string;
  name: string;
  state: string;
  sandboxID?: string;
  reason?: string;
  busyFraction?: number;
}

function named(name: string, note: string | undefined): ReactNode {
  return (
    <>
      <span className="strong">
        <Text>{name}</Text>
      </span>
      {note && (
        <small>
          <Text>{note}</Text>
        </small>
      )}
    </>
  );
}

const POOLS: Column<TeamsPool>[] = [
  [
    "Template",
    ({ templateID, team, problem }) => named(templateID, problem ?? (team ? `team ${team}` : "built in")),
    "wide",
  ],
  ["Lane", ({ lane }) => lane],
  ["Ready", ({ ready, size }) => `${ready} of ${size}`, "number"],
  ["Bounds", ({ min, max }) => (min === max ? min : `${min} to ${max}`), "number"],
  [
    "Hits",
    ({ hitRate, hits, misses }) =>
      hitRate === undefined ? "–" : `${percent(100 * hitRate)} of ${hits + misses}`,
    "number",
  ],
  ["p90 wait", ({ p90WaitMs }) => (p90WaitMs === undefined ? "–" : duration(p90WaitMs)), "number"],
  ["Memory", ({ memoryMB }) => mebibytes(memoryMB), "number"],
];

const LANES: Column<Lane>[] = [
  [
    "Lane",
    ({ name, available, runtime, reason, fix }) => named(name, available ? runtime : `${reason} ${fix}`),
    "wide",
  ],
  ["Status", ({ available }) => <Badge>{available ? "available" : "unavailable"}</Badge>],
  ["Boundary", ({ boundary }) => boundary],
  ["A pause keeps", ({ pauseKeeps }) => pauseKeeps],
  ["A snapshot keeps", ({ snapshotKeeps }) => snapshotKeeps],
];

const CARDS: Column<Gpu>[] = [
  ["Card", ({ name, cardID, reason }) => named(name, reason ?? cardID), "wide"],
  ["State", ({ state }) => <Badge>{state}</Badge>],
  ["Sandbox", ({ sandboxID = "–" }) => shortId(sandboxID)],
  ["Busy", ({ busyFraction }) => (busyFraction === undefined ? "–" : percent(100 * busyFraction)), "number"],
];

async function setPool({ template, min, max }: Values): Promise<void> {
  await change("PUT", route`/pools/${template!.trim()}`, { min: Number(min), max: Number(max || min) });
}

async function cleanAgain(cardID: string): Promise<void> {
  const { reason } = await change<Gpu>("POST", route`/control/gpus/${cardID}/retry`);
  if (reason) throw new Error(`The card stays in quarantine. ${reason}`);
}

export default function Hosts(): ReactNode {
  const isOperator = !useRefusal("operator");
  const hosts = useQuery<Host[]>(isOperator ? "/control/hosts" : "/hosts", STEADY);
  const about = isOperator
    ? "What each machine has room for, and keeps warm."
    : "What each machine has room for. The counts are this team's.";
  return (
    <Page title="Hosts and pools" about={about}>
      <Loaded query={hosts}>{(all) => all.map((host) => <HostView key={host.hostID} host={host} />)}</Loaded>
      {isOperator && <Cards />}
    </Page>
  );
}

function HostView({ host: { machine, capacity, ...host } }: { host: Host }): ReactNode {
  const budgetMB = capacity.memoryMB * capacity.overcommit;
  const promised = (
    <>
      of {mebibytes(budgetMB)}, at {capacity.overcommit}× overcommit
      <Meter used={capacity.committedMemoryMB} of={budgetMB} />
    </>
  );
  const facts = [
    host.state,
    host.region && `region ${host.region}`,
    host.team && `only for ${host.team}`,
    `Glovebox ${host.version}`,
    machine && `up for ${span(machine.uptimeSeconds)}`,
    `default lane ${host.defaultLane}`,
  ];
  const edit = (
    <Ask
      label="Set a pool"
      look="small"
      needs="member"
      title="Keep sandboxes warm"
      verb="Set"
      onSubmit={setPool}
    >
      <Field label="Template" name="template" required />
      <div className="pair">
        <Field label="At least" name="min" type="number" min={0} defaultValue={1} required />
        <Field label="At most" name="max" type="number" min={0} placeholder="the same" />
      </div>
    </Ask>
  );
  return (
    <>
      <p className="host">
        {named(host.name ?? machine?.name ?? host.hostID, facts.filter(Boolean).join(" · "))}
      </p>
      <Figures
        figures={[
          ["Running", amount(host.running), `${count(host.paused, "more is", "more are")} paused`],
          ["Memory promised", mebibytes(capacity.committedMemoryMB), promised],
          machine
            ? [
                "Memory free",
                mebibytes(machine.freeMemoryMB),
                `${mebibytes(machine.freeDiskMB)} free on the disk`,
              ]
            : ["Memory", mebibytes(capacity.memoryMB), "for all sandboxes together"],
          [
            "CPUs",
            amount(capacity.cpuCount),
            machine ? `load ${machine.load.toFixed(2)}` : "shared by all sandboxes",
          ],
        ]}
      />
      <Card title="Pools" aside={edit}>
        <Table
          label={`Pools of ${host.hostID}`}
          rows={host.pools}
          keyOf={({ team, templateID, lane }) => `${team} ${templateID} ${lane}`}
          columns={POOLS}
          empty={
            <Empty icon="server" title="Nothing is kept warm" command="glovebox warm base">
              A create that finds a sandbox waiting takes milliseconds.
            </Empty>
          }
        />
      </Card>
      <Card title="Lanes">
        <Table
          label={`Lanes of ${host.hostID}`}
          rows={host.lanes}
          keyOf={({ name }) => name}
          columns={LANES}
        />
      </Card>
    </>
  );
}

function Cards(): ReactNode {
  const cards = useQuery<Gpu[]>("/control/gpus", STEADY).data;
  const retry = ({ cardID, state }: Gpu): ReactNode =>
    state === "quarantined" && (
      <Button label="Clean again" subject={cardID} look="small" onPress={() => cleanAgain(cardID)} />
    );
  if (!cards?.length) return null;
  return (
    <Card title="GPUs">
      <Table
        label="GPUs"
        rows={cards}
        keyOf={({ cardID }) => cardID}
        columns={[...CARDS, ["Actions", retry, "buttons"]]}
      />
    </Card>
  );
}
