/** Which lane a sandbox gets, and what a team's minimum refuses. Each test has a team of its own. */
import { type Sandbox, type SandboxOpts, Template, waitForFile } from "e2b";
import { expect, onTestFinished } from "vitest";
import { glovebox } from "../cli/launcher.ts";
import { temporaryFolder } from "../images/folders.ts";
import { layerFolders, pull, refusal } from "../oci/front-door.ts";
import { skipIfUnavailable, test as base, traitsOf } from "../support/fixtures.ts";
import { send } from "../support/http.ts";
import { FILES_ONLY, visit, WAKES } from "../support/lifecycle.ts";
import { busyboxEntries, imageOf, TestRegistry } from "../support/registry.ts";
import type { TestServer } from "../support/server.ts";
import { failureOf, sh } from "../support/shell.ts";
import { builderOn, fromBase } from "../templates/fixtures.ts";

const [WEAK, STRONG] = ["container", "gvisor"];
const KERNEL = "cat /proc/version";

const inLane = (lane: string, more = {}): SandboxOpts => ({ metadata: { "glovebox.lane": lane, ...more } });

async function teamOn(server: TestServer, name: string) {
  const apiKey = await server.addTeam(name);
  const builder = builderOn(server, apiKey);
  const api = (method: string, path: string, json?: object) =>
    server.api(method, path, { json, headers: { "X-API-Key": apiKey } });
  const headers = server.operatorOf(name);
  const detailOf = async ({ sandboxId }: Sandbox) => (await api("GET", `/sandboxes/${sandboxId}`)).body;
  return {
    ...builder,
    api,
    detailOf,
    set: (json: object) => send("PATCH", `${server.url}/team`, { json, headers }),
    cli: (...args: string[]) => glovebox(server.home, [...args, "--team", name]),
    laneOf: async (template: string, options?: SandboxOpts) =>
      (await detailOf(await builder.start(template, options))).lane,
    poolsOf: async (template: string) =>
      (await api("GET", "/pools")).body.filter(({ templateID }) => templateID === template),
  };
}

const test = base.extend("team", ({ server, task }) =>
  teamOn(server, `team${task.id.replaceAll(/\W/g, "")}`),
);

test("only the operator sets a team's lane and minimum; what is left out stays, and null clears", async ({
  team,
}) => {
  const both = { defaultLane: STRONG, minimumBoundary: "user-space-kernel" };

  expect((await team.api("PATCH", "/team", both)).status).toBe(403);
  expect((await team.set({ defaultLane: "vm" })).body.message).toContain("container, gvisor, microvm");
  expect((await team.set({ minimumBoundary: "strong" })).body.message).toContain("virtual-machine");
  await Promise.all(Object.entries(both).map(([key, value]) => team.set({ [key]: value })));
  expect((await team.set({ allowPublicPreviews: false })).body).toMatchObject(both);

  expect((await team.cli("team", "show")).stdout).toMatch(/off\n.*gvisor\n.*user-space-kernel\n/);
  expect(await team.cli("team", "set", "--no-default-lane", "--minimum-boundary", "none")).toMatchObject({
    status: 0,
  });
  expect(Object.keys((await team.api("GET", "/team")).body).join()).not.toMatch(
    /defaultLane|minimumBoundary/,
  );
});

test("a server's default lane must exist, and one that is unavailable is not replaced", async ({
  startServer,
  skip,
}) => {
  expect((await failureOf(startServer({ lane: "vm" }))).message).toContain("container, gvisor, microvm");

  const server = await startServer({ flags: ["--lane", "microvm"] });
  skip((await traitsOf(server)).available, "every lane is available on this host");

  expect((await server.api("POST", "/v2/sandboxes", { json: { templateID: "base" } })).body).toMatchObject({
    error_code: "lane_unavailable",
    message: expect.stringContaining("microvm"),
  });
  expect(server.sandboxFolders()).toEqual([]);
});

test("a raised minimum lets a weaker sandbox run on, and starts nothing more in its lane", async ({
  server,
  team,
}) => {
  await team.build(fromBase().setStartCmd("touch /tmp/up", waitForFile("/tmp/up")), "app");
  await team.api("PATCH", "/v2/templates/app", { lane: WEAK });
  await team.api("PUT", "/pools/app", { min: 1 });
  const named = { metadata: { "glovebox.name": "old" } };
  const [running, frozen] = [await team.start("base", named), await team.start("base", WAKES)];
  const { snapshotId } = await running.createSnapshot();
  await frozen.pause();
  const waiting = (await team.api("POST", "/v3/templates", { name: "app" })).body;

  await team.set({ minimumBoundary: "user-space-kernel", defaultLane: WEAK });

  const create = (json: object) => team.api("POST", "/v2/sandboxes", json);
  const call = ({ sandboxId }: Sandbox, action: string, json: object) =>
    team.api("POST", `/sandboxes/${sandboxId}/${action}`, json);
  for (const [why, reply] of [
    ["was asked for", await create({ templateID: "base", lane: WEAK })],
    ["is the snapshot's", await create({ templateID: snapshotId })],
    ["is the template's", await create({ templateID: "app" })],
    ["is the team's default", await create({ templateID: "base" })],
    ["is the template's", await team.api("POST", "/v3/templates", { name: "app" })],
    ["would be used", await team.api("PUT", "/pools/app", { min: 2 })],
    ["is this sandbox's", await create({ templateID: "base", ...named })],
    ["is this sandbox's", await call(running, "fork", {})],
    ["is this sandbox's", await call(running, "rollback", { snapshotID: snapshotId })],
    ["is this sandbox's", await call(frozen, "connect", { timeout: 60 })],
    ["is this sandbox's", await call(frozen, "connect", { timeout: 60, memory: false })],
  ] as const) {
    expect(reply).toMatchObject({
      status: 403,
      body: { message: expect.stringMatching(`${why}, .*"shared-kernel".*"user-space-kernel"`) },
    });
  }
  expect((await failureOf(sh(frozen, "true"))).message).toContain("the team's minimum");
  expect((await visit(server, frozen)).status).toBe(403);
  expect(await team.detailOf(frozen)).toMatchObject({ state: "paused", pauseMode: "full" });
  expect(await sh(running, "echo still")).toBe("still");
  expect(await team.poolsOf("app")).toMatchObject([
    { ready: 0, problem: expect.stringContaining("minimum") },
  ]);

  const build = `/templates/app/builds/${waiting.buildID}`;
  await team.api("POST", `/v2${build}`, { fromTemplate: "base", steps: [{ type: "RUN", args: ["true"] }] });
  await expect
    .poll(async () => (await team.api("GET", `${build}/status`)).body.reason?.message)
    .toContain("the team's minimum");

  await team.set({ minimumBoundary: null });
  expect(await sh(frozen, "echo woken")).toBe("woken");
  await expect.poll(() => team.poolsOf("app")).toMatchObject([{ ready: 1 }]);
});

test("a pull, which runs the image's programs, keeps to the minimum and to its create's lane", async ({
  startServer,
}) => {
  const registry = await TestRegistry.start();
  onTestFinished(() => registry.stop());
  const server = await startServer({ pool: 0, flags: registry.flags });
  const team = await teamOn(server, "puller");
  const image = await registry.push("tool:1", await imageOf([busyboxEntries()]));
  await team.set({ minimumBoundary: "user-space-kernel", defaultLane: WEAK });

  expect(await pull(server, image, team.sdk.apiKey)).toEqual(refusal("permission_denied", /minimum/));

  await team.set({ minimumBoundary: null });
  expect((await failureOf(team.start(image, inLane("vm")))).message).toContain('no lane "vm"');
  expect(layerFolders(server), "only the toolbox").toHaveLength(1);
});

test("the request comes first, then the snapshot, the template, the team and the server", async ({
  server,
  team,
  skip,
}) => {
  await skipIfUnavailable(server, skip, STRONG);
  await team.build(fromBase().setEnvs({ A: "1" }), "app");
  const first = await team.start("app");
  const { snapshotId } = await first.createSnapshot();
  expect(await team.detailOf(first)).toMatchObject({ lane: WEAK, boundary: "shared-kernel" });

  await team.set({ defaultLane: STRONG });
  expect(await team.laneOf("app")).toBe(STRONG);
  await team.cli("template", "set", "app", "--lane", WEAK);
  expect(await team.laneOf("app")).toBe(WEAK);
  await team.api("PATCH", "/v2/templates/app", { lane: STRONG });
  expect(await team.laneOf(snapshotId)).toBe(WEAK);
  expect(await team.laneOf(snapshotId, inLane(STRONG))).toBe(STRONG);
});

test("a minimum above the server's default gives the weakest lane that meets it, and a way to move", async ({
  server,
  team,
  skip,
}) => {
  await skipIfUnavailable(server, skip, STRONG);
  const old = await team.start("base");
  await old.files.write("note", "moved");
  await old.pause(FILES_ONLY);

  await team.set({ minimumBoundary: "user-space-kernel" });

  expect(await team.detailOf(await team.start("base"))).toMatchObject({ boundary: "user-space-kernel" });
  expect((await failureOf(old.connect())).message).toMatch(/Take a snapshot.*meets it: gvisor/);
  const moved = await team.start((await old.createSnapshot()).snapshotId, inLane(STRONG));
  expect(await moved.files.read("note")).toBe("moved");
});

test("a template's steps run in its lane, which a failed build does not change", async ({
  server,
  team,
  skip,
}) => {
  await skipIfUnavailable(server, skip, STRONG);
  const build = (step: string, lane: string) => {
    const context = temporaryFolder({ Dockerfile: `FROM e2bdev/base\nRUN ${step}\n` });
    return team.cli("template", "build", context, "-t", "app", "--lane", lane);
  };

  expect(await build(`${KERNEL} > /tmp/first`, STRONG)).toMatchObject({ status: 0 });
  expect(await build("false", WEAK)).toMatchObject({ status: 125 });
  await team.build(Template().fromTemplate("app").runCmd(`${KERNEL} > /tmp/second`), "app");

  const kernel = await sh(await team.start("app"), KERNEL);
  const weak = await team.start("app", inLane(WEAK));
  expect(await sh(weak, KERNEL)).not.toBe(kernel);
  expect(await sh(weak, "cat /tmp/first /tmp/second")).toBe(`${kernel}\n${kernel}`);
  expect((await team.api("GET", "/templates/app")).body.lane).toBe(STRONG);
});

test("a template takes the lane of the one beneath it, and another team's cannot lower a default", async ({
  server,
  team,
  skip,
}) => {
  await skipIfUnavailable(server, skip, STRONG);
  const other = await teamOn(server, "borrower");
  await other.set({ defaultLane: STRONG });
  await team.build(fromBase().setEnvs({ LOWER: "1" }), "lower");
  await team.api("PATCH", "/v2/templates/lower", { lane: STRONG });

  await team.build(Template().fromTemplate("lower").setEnvs({ B: "2" }), "upper");
  expect(await team.laneOf("upper")).toBe(STRONG);

  await team.api("PATCH", "/v2/templates/lower", { lane: WEAK, public: true });
  expect(await other.laneOf(`${(await team.api("GET", "/team")).body.name}/lower`)).toBe(STRONG);
});

test("each lane has its own pools, which in a lane that cannot resize serve one size", async ({
  server,
  team,
  skip,
}) => {
  await skipIfUnavailable(server, skip, STRONG);
  await team.build(fromBase().setEnvs({ A: "1" }), "app");
  await team.cli("warm", "app", "--min", "1");
  await team.cli("warm", "app", "--min", "1", "--lane", STRONG);
  const pools = () => team.poolsOf("app");
  await expect.poll(pools).toMatchObject([WEAK, STRONG].map((lane) => ({ lane, ready: 1 })));

  const small = await team.start("app", inLane(STRONG, { "glovebox.memoryMB": "256" }));
  expect(await pools()).toMatchObject([{ hits: 0 }, { hits: 0, ready: 1 }]);
  await team.start("app", inLane(STRONG));
  expect(await pools()).toMatchObject([{ hits: 0 }, { hits: 1 }]);
  expect(await team.api("PATCH", `/sandboxes/${small.sandboxId}/resources`, { memoryMB: 512 })).toMatchObject(
    {
      status: 400,
      body: { message: expect.stringContaining(`a lane that can: ${WEAK}`) },
    },
  );

  await team.cli("warm", "app", "--unset", "--lane", STRONG);
  expect(await pools()).toMatchObject([{ lane: WEAK }]);
  await team.set({ defaultLane: STRONG });
  await expect
    .poll(pools, { message: "a setting with no lane follows" })
    .toMatchObject([{ lane: STRONG, ready: 1 }]);

  await team.start("base");
  expect(await team.poolsOf("base")).toMatchObject([
    { lane: WEAK, min: 1, max: 1 },
    { lane: STRONG, min: 0, set: false },
  ]);
});
