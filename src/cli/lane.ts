/** `glovebox lane`. */
import type { Home } from "../home.ts";
import { printable } from "../printable.ts";
import type { Lane } from "../sdk/wire.ts";
import { TeamClient, type TeamOptions } from "./team-client.ts";
import { note, printList } from "./terminal.ts";

export async function listLanes(home: Home, options: TeamOptions): Promise<void> {
  const api = await TeamClient.open(home, options);
  const { lanes, defaultLane } = await api.call<{ lanes: Lane[]; defaultLane: string }>(
    "GET",
    "/capabilities",
  );
  await printList(
    lanes.map((lane) => ({ ...lane, default: lane.name === defaultLane })),
    {
      NAME: ({ name }) => name,
      STATUS: ({ available }) => (available ? "available" : "unavailable"),
      DEFAULT: (lane) => (lane.default ? "yes" : ""),
      BOUNDARY: ({ boundary }) => boundary,
      "PAUSE KEEPS": ({ pauseKeeps }) => pauseKeeps,
      "SNAPSHOT KEEPS": ({ snapshotKeeps }) => snapshotKeeps,
      GPU: ({ gpu }) => gpu,
      RUNTIME: ({ runtime = "" }) => runtime,
    },
    options,
  );
  if (options.json) return;
  for (const { name, reason, fix = "" } of lanes)
    if (reason) note(printable(`${name}: ${reason} ${fix}`.trim()));
}
