import type { MockHost } from "../harness/mock-host.ts";
import type { HostOptions, Network } from "../harness/network.ts";

export const ECHO_PORT = 7;

/** A site that also echoes plain TCP. */
export async function echoSite(network: Network, options?: HostOptions): Promise<MockHost> {
  const site = await network.site(options);
  await site.serveTcp(ECHO_PORT, (socket) => socket.pipe(socket));
  return site;
}
