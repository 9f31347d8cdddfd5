/** `df`, `prune`, `backup` and `restore`, on an installation that has templates, pools and a cache. */
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { Sandbox, Template } from "e2b";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { readConnection } from "../../src/connection.ts";
import { locateHome } from "../../src/home.ts";
import { glovebox } from "../cli/launcher.ts";
import { temporaryFolder } from "../images/folders.ts";
import { MiB } from "../support/host.ts";
import { send } from "../support/http.ts";
import type { TestServer } from "../support/server.ts";
import { build, buildSmallBase, type Installation, outputOf, startInstallation } from "./installation.ts";

let installation: Installation;
let server: TestServer;

beforeAll(async () => {
  installation = await startInstallation();
  ({ server } = installation);
});

afterAll(() => installation?.dispose());

/** Its one layer has a MiB of noise, and a file with the word. */
const templateWith = (word: string) =>
  Template()
    .fromBaseImage()
    .runCmd(`/usr/bin/busybox head -c ${MiB} /dev/urandom >noise; printf ${word} >word`);

const usage = async () => (await server.control("GET", "/df")).body;
const mebibytes = (count: number) => expect.toSatisfy((bytes) => Math.round(bytes / MiB) === count);

async function pruned(options = {}): Promise<{ kind: string; id: string; bytes: number }[]> {
  return (await server.control("POST", "/prune", options)).body.removed;
}

/** Until then a prune's outcome depends on how far the uploads have got. */
async function uploaded(): Promise<void> {
  await expect
    .poll(async () => {
      const { bytes, reclaimableBytes } = (await usage()).teamTemplates;
      return bytes - reclaimableBytes;
    })
    .toBe(0);
}

test("df counts templates and the cache apart, and prune empties the cache and loses no template", async () => {
  await build(server, "app", templateWith("kept"));
  await build(server, "failed", templateWith("cached").runCmd("exit 1")).catch(() => {});
  await uploaded();

  const before = await usage();
  const planned = await pruned({ dryRun: true });

  expect(before).toMatchObject({
    templates: { count: 3, reclaimableBytes: 0 },
    teamTemplates: { count: 1, bytes: mebibytes(1) },
    // The failed build's first step, and the programs that steps are given.
    cache: { count: 2, reclaimableBytes: before.cache.bytes },
    workingCopies: { count: 0 },
  });
  expect(planned.map(({ kind }) => kind)).toEqual(["workingCopy", "cachedLayer", "cachedLayer"]);
  expect((await glovebox(server.home, ["df"])).stdout).toMatch(
    /^teams' templates' layers +1 +1 MiB +1 MiB$/m,
  );

  const { removed, freedBytes } = (await server.control("POST", "/prune", {})).body;

  expect(removed).toEqual(planned);
  expect(freedBytes).toBe(before.cache.bytes + before.teamTemplates.bytes);
  await expect.poll(() => readdirSync(server.home.layers)).toEqual([]);
  expect(await outputOf(server.sdk, "app", "cat word")).toBe("kept");
});

test("--superseded drops the builds that have no tag, and spares what a sandbox rests on", async () => {
  const first = await build(server, "nightly", templateWith("first"));
  const sandbox = await Sandbox.create("nightly", server.sdk);
  const second = await build(server, "nightly", templateWith("second"));
  await build(server, "nightly", templateWith("third"));
  const buildCount = async () => (await server.api("GET", "/templates/nightly")).body.buildCount;
  const dropped = (removed: Awaited<ReturnType<typeof pruned>>) =>
    removed.flatMap(({ kind, id }) => (kind === "build" ? id : [])).toSorted();

  const planned = await pruned({ superseded: true, dryRun: true });
  expect(dropped(await pruned())).toEqual([]);
  expect(await buildCount()).toBe(3);
  const removed = await pruned({ superseded: true });

  expect(dropped(removed)).toEqual(dropped(planned));
  expect(dropped(removed)).toEqual(expect.arrayContaining([first, second]));
  expect(await buildCount()).toBe(1);
  expect((await usage()).cache).toMatchObject({ count: 1, bytes: mebibytes(1), reclaimableBytes: 0 });
  expect(await sandbox.files.read("word")).toBe("first");
  await sandbox.kill();
  expect(await outputOf(server.sdk, "nightly", "cat word")).toBe("third");
  await server.api("DELETE", "/templates/nightly");
});

test("a backup has templates, tags and pools, and not what only the cache holds", async () => {
  await build(server, "shipped", templateWith("shipped"), { tags: ["default", "v1"] });
  await build(server, "deleted", templateWith("deleted"));
  await uploaded();
  // Its layer stays in the cache, and in the blob store.
  await server.api("DELETE", "/templates/deleted");
  await build(server, "failed", templateWith("cached").runCmd("exit 1")).catch(() => {});
  await server.api("PUT", "/pools/shipped:v1", { json: { min: 1, max: 3 } });
  const { templates } = await usage();
  await server.stop({ killSandboxes: true });

  const backup = await glovebox(server.home, ["backup", "-"]);
  const home = locateHome(join(temporaryFolder(), "data"));
  const restored = await glovebox(home, ["restore", "-"], { input: backup.bytes });

  expect(restored).toMatchObject({ status: 0, stderr: expect.stringContaining("templates: 3") });
  expect(readdirSync(home.layers)).toEqual([]);
  // Half of `base` is its unpacked copy. "app" and "shipped" have a MiB each.
  expect(backup.bytes.length).toBeLessThan(templates.bytes / 2 + 2.9 * MiB);
  onTestFinished(async () => {
    await glovebox(home, ["stop", "--kill"]);
  });
  const flags = ["--port", "0", "--pool", "0", "--default-registry", "none"];
  expect(await glovebox(home, ["start", ...flags])).toMatchObject({ status: 0 });
  const { url, domain, apiKey } = readConnection(home, 0)!;
  const sdk = { ...server.sdk, apiUrl: url, sandboxUrl: url, domain };
  const pools = async () => (await send("GET", `${url}/pools`, { headers: { "X-API-Key": apiKey } })).body;
  await expect
    .poll(pools)
    .toContainEqual(expect.objectContaining({ templateID: "shipped:v1", max: 3, ready: 1 }));
  expect(await outputOf(sdk, "shipped:v1", "cat word /build")).toBe(`shipped${installation.base.mark}`);
  await Template.build(templateWith("deleted"), "again", sdk);
  expect(await outputOf(sdk, "again", "cat word")).toBe("deleted");
});

test("an earlier base stays for as long as a template, its pool or a running build rests on it", async () => {
  const { images, base } = installation;
  if (server.running) await server.stop();
  const next = await buildSmallBase(images);
  await server.restart();
  const prunedLayers = async () =>
    (await pruned({ superseded: true })).flatMap(({ kind, id }) => (kind === "templateLayer" ? id : []));
  await server.api("DELETE", "/templates/shipped");

  expect((await usage()).templates.reclaimableBytes).toBe(0);
  expect(await prunedLayers()).toEqual([]);
  await server.api("PUT", "/pools/app", { json: { min: 1 } });
  expect(await prunedLayers()).toEqual([]);
  expect(await outputOf(server.sdk, "app", "cat /build")).toBe(base.mark);
  expect(await outputOf(server.sdk, "base", "cat /build")).toBe(next.mark);

  const slow = Template().fromTemplate("app").runCmd("echo waiting$((6 * 7)); sleep 600");
  const { buildId } = await Template.buildInBackground(slow, "slow", server.sdk);
  const path = `/templates/slow/builds/${buildId}`;
  await expect
    .poll(async () => JSON.stringify((await server.api("GET", `${path}/status`)).body))
    .toContain("waiting42");
  await server.api("DELETE", "/templates/app");
  expect(await prunedLayers()).toEqual([]);

  await server.api("POST", `${path}/cancel`);
  await expect.poll(prunedLayers).toContain(base.digest);
  expect(await outputOf(server.sdk, "base", "cat /build")).toBe(next.mark);
});
