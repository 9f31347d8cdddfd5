/** Snapshots that rest on built templates and pulled images, between installations whose `base` differs. */
import { Sandbox, Template } from "e2b";
import { afterAll, beforeAll, expect, test } from "vitest";
import { imageIdOf, pinManifest, readManifest } from "../../src/images/manifest.ts";
import { manifestOf, sectionsOf, snapshotFile, tarOf } from "../server/snapshot-files.ts";
import { request } from "../support/http.ts";
import { busyboxEntries, imageOf, TestRegistry } from "../support/registry.ts";
import type { TestServer } from "../support/server.ts";
import { poolOf } from "../templates/fixtures.ts";
import { build, type Installation, outputOf, startInstallation } from "./installation.ts";

const CLOSED = { allowOut: [], denyOut: ["0.0.0.0/0"] };
const SHOW =
  "cat /build /steps/* /tmp/note /tmp/started; ls /etc/hidden /etc/doomed 2>/dev/null; echo $KIND $PWD $(id -u)";

let registry: TestRegistry;
let here: Installation;
let there: Installation;
/** Of a snapshot on "app:v1", which was built on "parent": with the template, and without. */
let whole: Buffer;
let slim: Buffer;

const shown = () => `${here.base.mark}builtnoteup\napp /steps 1000\n`;

beforeAll(async () => {
  registry = await TestRegistry.start();
  const start = { ready: "echo booted >>/tmp/boots", user: "user" };
  [here, there] = await Promise.all([startInstallation(registry.flags), startInstallation([], start)]);
  const { server } = here;
  const steps = "rm /etc/doomed; /usr/bin/busybox mkdir -m 777 /steps; printf built >/steps/a";
  await build(server, "parent", Template().fromBaseImage().runCmd(steps, { user: "root" }));
  const app = Template()
    .fromTemplate("parent")
    .setEnvs({ KIND: "app" })
    .setWorkdir("/steps")
    .setUser("1000:1000");
  await build(server, "app:v1", app.setStartCmd("echo up >/tmp/started; sleep 600", "[ -s /tmp/started ]"));
  await snapshotOf(server, "app:v1", "work", "rm /tmp/started");
  [whole, slim] = [await exported(server, "work"), await exported(server, "work", false)];
});

afterAll(() => Promise.all([here?.dispose(), there?.dispose(), registry?.stop()]));

async function snapshotOf(server: TestServer, template: string, name: string, command = ":", options = {}) {
  const sandbox = await Sandbox.create(template, { ...server.sdk, ...options });
  await sandbox.commands.run(`printf note >/tmp/note; ${command}`);
  await sandbox.createSnapshot({ name });
  await sandbox.kill();
}

async function exported(
  server: TestServer,
  name: string,
  withTemplate = true,
  key = server.connection.apiKey,
) {
  const url = `${server.url}/snapshots/${name}/export?template=${withTemplate}`;
  const response = await request("GET", url, { headers: { "X-API-Key": key } });
  expect(response.status).toBe(200);
  return Buffer.from(await response.arrayBuffer());
}

async function imported(server: TestServer, file: Buffer, key = server.connection.apiKey) {
  return (await server.api("POST", "/snapshots/import", { body: file, headers: { "X-API-Key": key } })).body;
}

async function attachPolicy(
  server: TestServer,
  name: string,
  template: string,
  key = server.connection.apiKey,
) {
  const headers = { "X-API-Key": key };
  await server.api("PUT", `/policies/${name}`, { json: CLOSED, headers });
  expect(
    (await server.api("PUT", `/policies/${name}/templates/${template}`, { headers })).status,
  ).toBeLessThan(300);
}

async function policiesOf(server: TestServer, template: string, apiKey = server.connection.apiKey) {
  const sandbox = await Sandbox.create(template, { ...server.sdk, apiKey });
  await sandbox.kill();
  const headers = { "X-API-Key": apiKey };
  const [created] = (await server.api("GET", `/sandboxes/${sandbox.sandboxId}/events`, { headers })).body;
  return created.data.network.templatePolicies;
}

test("a built template travels with its base, start command, user and lineage, and travels on from there", async () => {
  expect(manifestOf(whole)).toMatchObject({
    template: "app:v1",
    image: { layers: 2, base: { layers: 3 }, user: "1000:1000", lineage: ["parent", "base"] },
  });

  const moved = await imported(there.server, whole);

  expect(moved).toMatchObject({ templateID: "app:v1" });
  expect(await outputOf(there.server.sdk, moved.snapshotID, SHOW)).toBe(shown());
  await attachPolicy(there.server, "on-base", "base");
  expect(await policiesOf(there.server, moved.snapshotID)).toEqual(["on-base"]);
  await there.server.api("DELETE", "/policies/on-base/templates/base");

  const onward = await exported(there.server, moved.buildID);
  const back = await imported(here.server, onward);
  expect(await outputOf(here.server.sdk, back.snapshotID, SHOW)).toBe(shown());
});

test("sixteen layers over a base that is not here are merged, so that the next export can be imported too", async () => {
  const [manifest, sections] = [manifestOf(whole), sectionsOf(whole).slice(1)];
  const letters = "bcdefghijklmno";
  const more = await Promise.all(
    Array.from(letters, (content) => tarOf({ name: `steps/${content}`, content })),
  );
  const deep = snapshotFile(
    { ...manifest, image: { ...manifest.image, layers: 16 } },
    sections.toSpliced(5, 0, ...more),
  );

  const { snapshotID, buildID } = await imported(there.server, deep);

  expect(await outputOf(there.server.sdk, snapshotID, SHOW)).toBe(
    shown().replace("built", `built${letters}`),
  );
  expect(manifestOf(await exported(there.server, buildID)).image.layers).toBeLessThanOrEqual(16);
});

test("without its template a file needs that build, and a team that may use it", async () => {
  const { server } = here;
  const apiKey = await server.addTeam("neighbours");

  const [own, elsewhere, hidden] = [
    await imported(server, slim),
    await imported(there.server, slim),
    await imported(server, slim, apiKey),
  ];
  await server.api("PATCH", "/v2/templates/app", { json: { public: true } });
  const shared = await imported(server, slim, apiKey);
  await server.api("PATCH", "/v2/templates/app", { json: { public: false } });

  expect(sectionsOf(slim)).toHaveLength(2);
  expect(await outputOf(server.sdk, own.snapshotID, SHOW)).toBe(shown());
  for (const { message } of [elsewhere, hidden]) expect(message).toMatch(/without its template.*"app:v1"/);
  expect(shared.templateID).toBe("default/app:v1");
  // The team's name is part of the template's in this one.
  const again = await imported(server, await exported(server, shared.buildID, true, apiKey), apiKey);
  expect(again.templateID).toBe("default/app:v1");
  expect(again.sizeBytes).toBeLessThan(2 ** 20);
  expect(await outputOf({ ...server.sdk, apiKey }, again.snapshotID, SHOW)).toBe(shown());
});

test("a file that is edited sheds no policy of a template whose files it uses", async () => {
  const { server } = here;
  const apiKey = await server.addTeam("editors");
  await attachPolicy(server, "on-parent", "parent");
  await attachPolicy(server, "on-base", "base", apiKey);
  const disguised = (file: Buffer) => {
    const manifest = manifestOf(file);
    const image = { ...manifest.image, lineage: [] };
    return snapshotFile({ ...manifest, template: "free", image }, sectionsOf(file).slice(1));
  };

  const [onBuild, onBase] = [
    await imported(server, disguised(slim)),
    await imported(server, disguised(whole), apiKey),
  ];

  expect(onBuild.templateID).toBe("app");
  expect(await policiesOf(server, onBuild.snapshotID)).toEqual(["on-parent"]);
  expect(await policiesOf(server, onBase.snapshotID, apiKey)).toEqual(["on-base"]);
  await snapshotOf(server, "app:v1", "limited");
  expect((await imported(there.server, await exported(server, "limited"))).message).toContain(
    'policy "on-parent"',
  );
});

test("a file gets neither an earlier base under another name, nor another team's pool by its image's id", async () => {
  const { server } = here;
  const apiKey = await server.addTeam("forgers");
  const current = (await readManifest(server.home.images, "base"))!;
  const earlier = { ...current, config: { ...current.config, env: { EARLIER: "1" } } };
  await pinManifest(server.home.images, earlier);
  await build(server, "warm", Template().fromBaseImage().setEnvs({ KIND: "warm" }));
  await snapshotOf(server, "warm", "on-warm");
  const manifest = { ...manifestOf(await exported(server, "on-warm", false)), template: "free", changes: 0 };
  await server.api("PUT", "/pools/warm", { json: { min: 1 } });
  await expect.poll(() => poolOf(server, "warm")).toMatchObject({ ready: 1 });
  const forged = (fields: object) =>
    imported(
      server,
      snapshotFile({ ...manifest, image: { ...manifest.image, env: {}, ...fields } }, []),
      apiKey,
    );

  expect((await forged({ id: imageIdOf(earlier) })).templateID).toBe("base");
  const { snapshotID } = await forged({ base: { id: imageIdOf(current), layers: 0 } });
  await (await Sandbox.create(snapshotID, { ...server.sdk, apiKey })).kill();

  expect(await poolOf(server, "warm")).toMatchObject({ hits: 0 });
});

test("a template of settings alone, once deleted, is in a file that leaves out only its base", async () => {
  const { server } = here;
  await build(server, "bare", Template().fromBaseImage().setEnvs({ KIND: "bare" }));
  await snapshotOf(server, "bare", "on-bare");
  await server.api("DELETE", "/templates/bare");

  const file = await exported(server, "on-bare", false);

  const { snapshotID } = await imported(server, file);
  expect(await outputOf(server.sdk, snapshotID, "cat /build /tmp/note; echo $KIND")).toBe(
    `${here.base.mark}notebare\n`,
  );
  expect((await imported(there.server, file)).message).toContain('the built-in template beneath "bare"');
});

test("a manifest's new fields have limits, and one from before them still imports", async () => {
  const manifest = manifestOf(slim);
  const { id } = manifestOf(whole).image.base;
  const withImage = (fields: object) =>
    imported(here.server, snapshotFile({ ...manifest, image: { ...manifest.image, ...fields } }, []));
  const image = { id, user: "user", env: {}, layers: 0 };
  const released = { template: "base", image, changes: 1, network: {}, services: [], omitted: [] };

  expect((await withImage({ base: { id, layers: 9 } })).message).toContain("image.base.layers");
  expect((await withImage({ base: { id: "../base", layers: 0 } })).message).toContain("image.base.id");
  expect((await withImage({ lineage: ["a/b"] })).message).toContain("image.lineage");
  expect((await withImage({ start: { command: "a\0", user: "user" } })).message).toContain(
    "image.start.command",
  );
  expect(
    (await imported(here.server, snapshotFile({ ...manifest, template: "a\nb" }, []))).message,
  ).toContain("template");
  const { snapshotID } = await imported(here.server, snapshotFile(released, sectionsOf(slim).slice(1)));
  expect(await outputOf(here.server.sdk, snapshotID, "cat /tmp/note")).toBe("note");
});

test("a built-in template's start comes along", async () => {
  await snapshotOf(there.server, "base", "on-built-in");

  const { snapshotID } = await imported(here.server, await exported(there.server, "on-built-in"));

  expect(await outputOf(here.server.sdk, snapshotID, "cat /tmp/boots")).toBe("booted\nbooted\n");
});

test("a pulled image is in the file either way, so the import needs no registry", async () => {
  const config = { User: "1000:1000", Env: ["KIND=pulled"], WorkingDir: "/srv" };
  const reference = await registry.push("tools/small:1.0", await imageOf([busyboxEntries()], { config }));
  await snapshotOf(here.server, reference, "on-image");

  const moved = await imported(there.server, await exported(here.server, "on-image", false));

  expect(moved.templateID).toBe(reference);
  expect(await outputOf(there.server.sdk, moved.snapshotID, "cat /tmp/note; echo $KIND $PWD $(id -u)")).toBe(
    "notepulled /srv 1000\n",
  );
});
