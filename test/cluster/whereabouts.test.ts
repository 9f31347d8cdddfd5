import { expect, test } from "vitest";
import { Whereabouts } from "../../src/cluster/front/whereabouts.ts";

/** Each host answers as it likes, the first of them first. */
function askAround(id: string, hosts: { id: string; teamId?: string; says: object }[]) {
  const fleet = { hosts: () => hosts.map((host) => ({ ...host, state: "ready", silentMs: 0 })) };
  return new Whereabouts({ fleet, links: { call: async (host) => host.says } }).askAround(id);
}

test("with the database away, a team's own host cannot claim a sandbox that it does not have", async () => {
  const liar = { id: "liar", teamId: "red", says: { id: "guess", teamId: "blue" } };

  await expect(askAround("s1", [liar])).rejects.toMatchObject({ code: "database_unavailable" });
  expect(await askAround("s1", [liar, { id: "own", teamId: "blue", says: { id: "s1" } }])).toEqual({
    id: "s1",
    teamId: "blue",
    hostId: "own",
  });
});
