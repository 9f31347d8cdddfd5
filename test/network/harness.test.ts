/** The harness itself. Tests of refusals would pass for the wrong reason if a mock could not be reached at all. */
import { execFile } from "node:child_process";
import { readlinkSync } from "node:fs";
import { promisify } from "node:util";
import { expect } from "vitest";
import { sh } from "../support/shell.ts";
import { networkTest } from "./harness/fixtures.ts";
import type { Network } from "./harness/network.ts";

const test = networkTest(() => ({ trustsAuthority: false }));

async function curlOnMachine({ machine, authority }: Network, ...args: string[]): Promise<string> {
  const [program, ...rest] = [...machine.wrapper, "curl", "-sS", "--cacert", authority.path, ...args];
  return (await promisify(execFile)(program, rest, { env: { PATH: process.env.PATH } })).stdout;
}

test("the server runs on a machine whose only link leads to the mocks", async ({
  network,
  server,
  sandbox,
}) => {
  const namespaceOf = (pid: number) => readlinkSync(`/proc/${pid}/ns/net`);

  expect(await sh(sandbox, "echo hi")).toBe("hi");
  expect(namespaceOf(server.pid)).toBe(namespaceOf(network.machine.pid));
  expect(namespaceOf(server.pid)).not.toBe(namespaceOf(process.pid));
  for (const namespace of [network.machine, network.internet]) {
    expect(namespace.run("ip -brief link show up").match(/^\w+/gm)).toEqual(["lo", "eth0"]);
  }
});

test.for(["public", "private", "shared", "linkLocal", "public6", "private6"] as const)(
  "the machine reaches a mock in the %s range by name",
  async (range, { network }) => {
    const site = await network.site({ range });

    expect(await curlOnMachine(network, `http://${site.name}`)).toBe(site.greeting);
    expect(await curlOnMachine(network, `https://${site.name}`)).toBe(site.greeting);

    expect(site.requests.map(({ httpVersion }) => httpVersion)).toEqual(["1.1", "2.0"]);
    expect(network.dns.count(site.name)).toBe(2);
  },
);
