/** Policies with names: chosen by a sandbox, attached to a template, or set over a team as its ceiling. */
import { expect } from "vitest";
import { failureOf } from "../support/shell.ts";
import { curl, dial, only, outcomes } from "./harness/clients.ts";
import { test as base } from "./harness/fixtures.ts";
import { addTeam } from "./harness/policies.ts";
import { ECHO_PORT, echoSite } from "./mocks/tcp.ts";

const test = base
  .extend("team", ({ server }) => addTeam(server))
  .extend("sites", { scope: "file" }, ({ network }) =>
    Promise.all(["a", "b", "c"].map((letter) => echoSite(network, { name: `${letter}.test` }))),
  )
  /** The letters of the sites that a sandbox reaches. It fails unless the others are refused. */
  .extend("reach", ({ sites }) => async (sandbox) => {
    const results = await outcomes(sandbox, ...sites.map(({ name }) => `http://${name}`));
    for (const result of results) expect(result).toBeOneOf(["reached", "refused"]);
    return results.map((result, index) => (result === "reached" ? "abc"[index] : "")).join("");
  });

const choosing = (policy: string) => ({ metadata: { "glovebox.policy": policy } });

test("a policy is stored, listed and removed, within its team", async ({ server, team }) => {
  const stranger = await addTeam(server);
  const policy = {
    name: "ci",
    ...only("a.test"),
    limits: { connections: 9 },
    isCeiling: false,
    templates: [],
  };

  await team.putPolicy("ci", { ...only("a.test"), limits: { connections: 9 } });

  expect((await team.member("GET", "/policies/ci")).body).toMatchObject(policy);
  expect((await team.member("GET", "/policies")).body).toMatchObject([policy]);
  expect((await stranger.member("GET", "/policies")).body).toEqual([]);
  for (const method of ["GET", "DELETE"])
    expect((await stranger.member(method, "/policies/ci")).status).toBe(404);
  expect((await team.member("DELETE", "/policies/ci")).status).toBe(204);
  expect((await team.member("GET", "/policies/ci")).status).toBe(404);
});

test("a policy that is malformed, or that would restrict nothing, is refused", async ({ team }) => {
  const put = (body: object) => team.member("PUT", "/policies/bad", body);

  expect(await put(only("a.test/path"))).toMatchObject({
    status: 400,
    body: { message: expect.stringContaining('"a.test/path"') },
  });
  expect(await put({ allowOut: ["11.0.0.0/8"] })).toMatchObject({
    status: 400,
    body: { message: expect.stringContaining("denyOut") },
  });
  expect((await team.member("GET", "/policies")).body).toEqual([]);
});

test("a sandbox cannot choose a policy that its team lacks", async ({ server, team: { apiKey }, create }) => {
  await (await addTeam(server)).putPolicy("theirs", only("a.test"));

  expect((await failureOf(create({ apiKey, ...choosing("theirs") }))).message).toContain("theirs");
});

test("a sandbox's own rules narrow its policy and do not widen it", async ({ team, create, reach }) => {
  await team.putPolicy("ab", only("a.test", "b.test"));
  const sandbox = await create({ apiKey: team.apiKey, ...choosing("ab") });
  expect(await reach(sandbox)).toBe("ab");

  await sandbox.updateNetwork(only("b.test", "c.test"));

  expect(await reach(sandbox)).toBe("b");
  expect((await curl(sandbox, "http://c.test")).body).toMatch(/policy\W+ab\b/);
});

test("a running sandbox can change its policy, or drop it", async ({ team, create, reach }) => {
  await team.putPolicy("c", only("c.test"));
  const sandbox = await create({ apiKey: team.apiKey });
  const update = (body: object) => team.member("PUT", `/sandboxes/${sandbox.sandboxId}/network`, body);

  expect((await update({ policy: "c" })).status).toBe(204);
  expect(await reach(sandbox)).toBe("c");
  expect((await update({ policy: "missing" })).status).toBeOneOf([400, 404]);
  expect(await reach(sandbox)).toBe("c");
  expect((await update({ policy: null })).status).toBe(204);
  expect(await reach(sandbox)).toBe("abc");
});

test("an edit reaches running sandboxes, and cuts what it no longer allows", async ({
  team,
  create,
  reach,
}) => {
  await team.putPolicy("live", only("a.test", "b.test"));
  const sandbox = await create({ apiKey: team.apiKey, ...choosing("live") });
  const [toA, toB] = [
    await dial(sandbox, `TCP:a.test:${ECHO_PORT}`),
    await dial(sandbox, `TCP:b.test:${ECHO_PORT}`),
  ];
  for (const line of [toA, toB]) await line.ask("before\n");

  await team.putPolicy("live", only("b.test", "c.test"));

  expect(await reach(sandbox)).toBe("bc");
  await toA.closed();
  await toB.ask("after\n");
});

test("a policy in use cannot be removed", async ({ team, create }) => {
  const remove = async () => (await team.member("DELETE", "/policies/used")).status;
  await team.putPolicy("used", only());
  const sandbox = await create({ apiKey: team.apiKey, ...choosing("used") });
  expect(await remove()).toBe(409);

  await sandbox.kill();
  await team.member("PUT", "/policies/used/templates/base");
  expect(await remove()).toBe(409);

  await team.member("DELETE", "/policies/used/templates/base");
  expect(await remove()).toBe(204);
});

test("a template's policy binds the team's later sandboxes, for life", async ({ team, create, reach }) => {
  const { apiKey } = team;
  await team.putPolicy("ab", only("a.test", "b.test"));
  const earlier = await create({ apiKey });

  expect((await team.member("PUT", "/policies/ab/templates/base")).status).toBe(204);
  const later = await create({ apiKey, network: only("b.test", "c.test") });

  expect((await team.member("GET", "/policies/ab")).body.templates).toEqual(["base"]);
  expect([await reach(earlier), await reach(later), await reach(await create())]).toEqual([
    "abc",
    "b",
    "abc",
  ]);
  await team.member("PUT", `/sandboxes/${later.sandboxId}/network`, { policy: null });
  expect(await reach(later)).toBe("ab");

  expect((await team.member("DELETE", "/policies/ab/templates/base")).status).toBe(204);
  expect([await reach(later), await reach(await create({ apiKey }))]).toEqual(["ab", "abc"]);
});

test("nothing that a team's key can send widens its ceiling", async ({ team, sites, create, reach }) => {
  const { apiKey } = team;
  await team.setCeiling(only("a.test", "b.test"));
  await team.putPolicy("everything", only("*"));

  const sandbox = await create({ apiKey, allowInternetAccess: true, ...choosing("everything") });
  expect(await reach(sandbox)).toBe("ab");
  for (const wider of ["c.test", sites[2].address]) {
    const { message } = await failureOf(sandbox.updateNetwork(only("b.test", wider)));
    expect(message).toMatch(new RegExp(`^403.*"${wider}".*ceiling`));
  }
  await sandbox.updateNetwork(only("b.test"));
  expect(await reach(sandbox)).toBe("b");
  await sandbox.updateNetwork({});
  expect(await outcomes(sandbox, `http://${sites[2].address}`)).toEqual(["refused"]);
  expect((await curl(sandbox, "http://c.test")).body).toMatch(/ceiling[^]*operator/);

  expect((await team.member("PUT", "/policies/ceiling", only("*"))).status).toBe(403);
  expect((await team.member("PUT", "/policies/everything/team")).status).toBe(403);
  expect((await team.member("DELETE", "/policies/ceiling/team")).status).toBe(403);
  expect((await team.member("DELETE", "/policies/ceiling")).status).toBeOneOf([403, 409]);
  expect(await reach(sandbox)).toBe("ab");
});

test("a ceiling binds its team's running sandboxes at once, and no other's", async ({
  team,
  create,
  reach,
}) => {
  const [sandbox, stranger] = [await create({ apiKey: team.apiKey }), await create()];
  const line = await dial(sandbox, `TCP:c.test:${ECHO_PORT}`);
  await line.ask("ping\n");

  await team.setCeiling(only("a.test"));

  await line.closed();
  expect([await reach(sandbox), await reach(stranger)]).toEqual(["a", "abc"]);
  expect((await team.member("GET", "/policies/ceiling")).body.isCeiling).toBe(true);
  expect((await team.operator("DELETE", "/policies/ceiling/team")).status).toBe(204);
  expect(await reach(sandbox)).toBe("abc");
});
