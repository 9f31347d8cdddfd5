/** `glovebox doctor`, as root. */
import { type Home, prepareHome } from "../home.ts";
import { DEFAULT_OPTIONS } from "../options.ts";
import { checkLanes } from "../server.ts";
import { EXIT } from "./exit.ts";
import { describeHost } from "./host-report.ts";
import { findServer } from "./local-server.ts";
import { readConfigFile } from "./settings/config-file.ts";
import type { Flags } from "./settings/table.ts";
import { checkFlags } from "./settings/values.ts";

export async function doctor(home: Home, flags: Flags): Promise<number> {
  process.umask(0o022);
  prepareHome(home);
  const { runtime } = { ...readConfigFile(home, flags.config), ...checkFlags(flags) };
  const server = await findServer(home);
  console.log(`Data folder: ${home.root}`);
  console.log(`Server: ${server ? `${server.url} (pid ${server.pid})` : "not running"}`);

  console.log("\nLanes");
  const lanes = await checkLanes(home, { ...DEFAULT_OPTIONS, runtime });
  for (const lane of lanes) {
    console.log(`  ${lane.name}: ${lane.available ? "works" : "unavailable"}`);
    console.log(`    Boundary: ${lane.boundary}`);
    if (lane.runtime)
      console.log(`    Runtime: ${lane.runtime}. It sets up the isolation, so keep it up to date.`);
    if (!lane.available) console.log(`    Why: ${lane.reason}\n    Fix: ${lane.fix}`);
  }

  console.log("\nHost");
  for (const { name, state, meaning } of describeHost()) console.log(`  ${name}: ${state}\n    ${meaning}`);
  return lanes.some((lane) => lane.available) ? 0 : EXIT.noLane;
}
