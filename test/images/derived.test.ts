/** Built-in templates that lie on `base`: their first use, and the host's cache. `test/desktop` has a real one. */
import { appendFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Sandbox, Template } from "e2b";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { blobPath, isIntact, unpackedPath } from "../../src/images/layers.ts";
import { readManifest } from "../../src/images/manifest.ts";
import { request } from "../support/http.ts";
import type { TestServer } from "../support/server.ts";
import { sh } from "../support/shell.ts";
import { BuildHost, MIRROR } from "./build-host.ts";

const TOOLS = {
  packages: ["slow", "first"],
  config: {
    env: { COLOUR: "green" },
    memoryMiB: 200,
    start: { command: "echo up > started", ready: "test -s started", user: "user" },
  },
};
const TOOLS_FILES = {
  "files/bin/greet": "#!/bin/sh\necho hello",
  "files/home/user/new/note": "noted\n",
  "finish.sh": "greet > /greeting; echo $COLOUR >> /greeting; rm -r /doomed /build /old; mkdir /old",
};
const SHOW_TOOLS =
  "cat /first /slow /greeting new/note started; greet; echo $LANG /d[o]omed /old/* > seen; cat seen";
const TOOLS_SHOWN = "first slow hello green noted up hello C.UTF-8 /d[o]omed /old/*";

let host: BuildHost;
let server: TestServer;

beforeAll(async () => {
  host = await BuildHost.create();
  host.writeRecipe("tools", TOOLS, TOOLS_FILES);
  host.writeRecipe("quick", { packages: ["quick"] });
  host.writeRecipe("broken", { packages: ["missing"] });
  server = await host.startServer("first");
});
afterAll(() => host.dispose());

const create = (templateID: string) => server.api("POST", "/sandboxes", { json: { templateID } });
const words = (text: string) => text.split(/\s+/).join(" ");
const layersOf = async (home: string, name: string) => (await readManifest(host.images(home), name))!.layers;

/** Follows a build to its end. */
async function pull(templateID: string): Promise<string> {
  return (await server.api("POST", "/pulls", { json: { templateID } })).body;
}

test("a create during a build is told how far it is, and nothing else waits for the build", async () => {
  const first = create("tools");
  await expect.poll(() => host.isInstallingSlowPackage()).toBe(true);
  const second = create("tools");

  expect(await pull("quick")).toContain('{"templateID":"quick"}');
  expect((await server.control("GET", "/df")).status).toBe(200);
  expect((await server.control("POST", "/prune", {})).status).toBe(200);
  expect((await create("unknown")).body.message).toContain("This server has: base, broken, quick, tools.");
  expect((await first).status).toBe(503);
  expect(await second).toMatchObject({
    status: 503,
    body: {
      message: expect.stringContaining("is being built for its first use (installing packages, 1 of 2)"),
    },
  });
});

test("a server that stops ends its build, and the next one builds the whole template", async () => {
  await server.stop();
  expect(host.isInstallingSlowPackage()).toBe(false);
  await server.restart();
  host.letSlowPackageThrough();

  await Promise.all([pull("tools"), pull("tools")]);
  const sandbox = await Sandbox.create("tools", server.sdk);

  expect(host.installs()).toEqual(["first slow", "quick", "first slow"]);
  expect(words(await sh(sandbox, SHOW_TOOLS))).toBe(TOOLS_SHOWN);
  expect(await sandbox.getInfo()).toMatchObject({ memoryMB: 200 });
  expect(await sandbox.files.getInfo("/bin/greet")).toMatchObject({ owner: "root", mode: 0o755 });
  expect(await sandbox.files.getInfo("new/note")).toMatchObject({ owner: "root", mode: 0o644 });
});

test("what a template deletes stays deleted on a server that imports it", async () => {
  const other = await host.startServer("importer");
  const { snapshotId } = await (await Sandbox.create("tools", server.sdk)).createSnapshot();
  const headers = { "X-API-Key": server.connection.apiKey };
  const file = await request("GET", `${server.url}/snapshots/${snapshotId}/export`, { headers });

  const imported = await other.api("POST", "/snapshots/import?name=moved", { body: file.body });

  expect(imported).toMatchObject({ status: 201 });
  expect(words(await sh(await Sandbox.create("moved", other.sdk), SHOW_TOOLS))).toBe(TOOLS_SHOWN);
});

test("a failed build tells callers nothing of the host, and is not repeated for each of them", async () => {
  const answers = [await pull("broken"), (await create("broken")).body.message];

  for (const answer of answers) {
    expect(answer).toContain("could not be built");
    expect(answer).not.toMatch(/mirror\.invalid|\/var\//);
  }
  expect(host.installs().filter((names) => names === "missing")).toHaveLength(1);
  expect(server.log()).toContain(`Failed to fetch http://${MIRROR.host}`);
  expect(server.log()).not.toContain(MIRROR.password);
});

test("only a layer whose inputs have changed, or whose copy is damaged, is built again", async () => {
  const [installs, [base, packages, finish]] = [host.installs(), await layersOf("first", "tools")];

  expect(host.setUp("second", "tools", "quick").status).toBe(0);
  expect(await layersOf("second", "tools")).toEqual([base, packages, finish]);

  host.writeRecipe(
    "tools",
    { ...TOOLS, packages: ["first", "slow"] },
    { "finish.sh": "echo edited > /greeting" },
  );
  expect(host.setUp("second", "tools").status).toBe(0);
  const edited = await layersOf("second", "tools");
  const greeting = join(
    host.images("second"),
    "unpacked",
    edited[2]!.digest.replace("sha256:", ""),
    "greeting",
  );
  expect(edited.slice(0, 2)).toEqual([base, packages]);
  expect(readFileSync(greeting, "utf8")).toBe("edited\n");
  expect(host.installs()).toEqual(installs);

  appendFileSync(host.path("cache/images-v1/derived/tools/blobs", ...packages!.digest.split(":")), "x");
  host.writeRecipe("quick", { packages: ["quick", "more"] });
  host.writeRecipe("lean", { packages: ["lean"] });
  expect(host.setUp("third", "tools", "quick", "lean").status).toBe(0);
  host.writeRecipe("lean", { packages: ["lean"] }, { "dpkg.cfg": "path-exclude=/tests" });
  expect(host.setUp("third", "lean").status).toBe(0);
  expect(host.installs()).toEqual([
    ...installs,
    "first slow",
    "more quick",
    "lean",
    "lean path-exclude=/tests",
  ]);
});

test("set-up replaces a damaged layer that has no unpacked copy, as after a restore", async () => {
  expect(host.setUp("restored", "quick").status).toBe(0);
  const [images, layer] = [host.images("restored"), (await layersOf("restored", "quick")).at(-1)!];
  rmSync(unpackedPath(images, layer), { recursive: true });
  rmSync(blobPath(images, layer));
  writeFileSync(blobPath(images, layer), "damaged");

  expect(host.setUp("restored", "quick").status).toBe(0);

  expect(await isIntact(images, layer)).toBe(true);
});

test("a server whose base is out of date, and cannot be built, starts with the one that it has", async () => {
  for (const path of [host.path("recipes", "base", "newer"), host.path("offline")]) {
    writeFileSync(path, "");
    onTestFinished(() => rmSync(path));
  }

  const upgraded = await host.startServer("upgraded");

  expect(upgraded.log()).toContain("Keeping the earlier base template");
  expect(await sh(await Sandbox.create(upgraded.sdk), "echo up")).toBe("up");
  const build = Template.build(Template().fromBaseImage().runCmd("true"), "new", upgraded.sdk);
  await expect(build).rejects.toThrow("too old for builds");
});

test("set-up names what is wrong with a name or a recipe", () => {
  host.writeRecipe("misspelt", { pakages: [] });

  expect(host.setUp("second", "desktopp")).toMatchObject({
    status: 125,
    stderr: expect.stringContaining('"desktopp" is not a built-in template. They are: base, broken,'),
  });
  expect(host.setUp("second", "misspelt").stderr).toMatch(/misspelt\/template\.json.*\n.*"pakages"/);
});
