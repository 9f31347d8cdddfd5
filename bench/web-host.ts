/** Starts `programs/web-host.ts` in a network's internet. */
import { randomBytes } from "node:crypto";
import type { Network } from "../test/network/harness/network.ts";
import { startChild } from "./child-process.ts";
import type { WebHostSettings } from "./programs/web-host.ts";

export async function startWebHost(network: Network, name: string, packages: string[] = []) {
  const { address, identity } = network.host({ name });
  const settings: WebHostSettings = {
    name,
    address,
    identity,
    token: randomBytes(24).toString("hex"),
    packages,
  };
  const placement = { wrapper: network.internet.wrapper, args: [JSON.stringify(settings)] };
  return { ...settings, ...(await startChild("web-host", network.folder, placement)) };
}
