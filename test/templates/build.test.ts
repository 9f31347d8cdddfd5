/** `Template.build()` of the SDK. */
import { execFileSync } from "node:child_process";
import { chmodSync, linkSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { BuildError, Sandbox, Template } from "e2b";
import * as oldest from "e2b-oldest";
import { pack } from "tar-stream";
import { expect, vi } from "vitest";
import { select } from "../../src/builds/copy.ts";
import { temporaryFolder } from "../images/folders.ts";
import { test as base } from "../support/fixtures.ts";
import { send } from "../support/http.ts";
import { attempt, failureOf, sh } from "../support/shell.ts";
import { builderOn, fromBase, stepsThatRan } from "./fixtures.ts";

const test = base.extend("team", ({ server }) => builderOn(server));

test("every type of step applies, and the last user, folder and variables are the sandbox's", async ({
  team,
}) => {
  const context = temporaryFolder({
    "a.txt": "A",
    "b.txt": "B",
    "src/deep/c.js": "C",
    "src/é d.js": "D",
    "src/skip.md": "",
  });
  symlinkSync("deep/c.js", join(context, "src/link"));
  linkSync(join(context, "src/deep/c.js"), join(context, "src/twin.js"));
  chmodSync(join(context, "a.txt"), 0o640);
  const template = fromBase(context)
    .setEnvs({
      BIN: "$HOME/bin",
      LITERAL: `"$(id)" \\$HOME '$MISSING'`,
      FALLBACK: "${MISSING:-${NONE-x}}${BIN:+y}",
    })
    .setEnvs({ PATH: "$BIN:$PATH" })
    .copy("a.txt", "notes/")
    .copy(["a.txt", "b.txt"], "/both/")
    .copy("b.txt", "/etc/renamed", { user: "root", mode: 0o600 })
    .copy("b.txt", "/tmp")
    .copy("src", "/opt/src")
    .copy("src/**/*.js", "/opt/globbed")
    .runCmd("id -un > /ran-as", { user: "root" })
    .remove("/etc/debian_version", { user: "root" })
    .setUser("app")
    .setWorkdir("/srv")
    .setWorkdir("app/data")
    .runCmd("id -un > ran-as");

  await team.build(template, "steps", { cpuCount: 1, memoryMB: 256 });

  const sandbox = await team.start("steps");
  expect(await sh(sandbox, 'id -un; pwd; cat ran-as /ran-as; echo "$LITERAL" $FALLBACK ${PATH%%:*}')).toBe(
    `app\n/srv/app/data\napp\nroot\n"$(id)" $HOME '' xy /home/user/bin`,
  );
  const listing =
    "find /home/user/notes /both /etc/renamed /tmp /opt/* /srv/app -printf '%p %y %u %m\\n' | sort";
  expect((await sh(sandbox, listing, { user: "root" })).split("\n")).toEqual([
    "/both d user 755",
    "/both/a.txt f user 640",
    "/both/b.txt f user 755",
    "/etc/renamed f root 600",
    "/home/user/notes d user 755",
    "/home/user/notes/a.txt f user 640",
    "/opt/globbed d user 755",
    "/opt/globbed/deep d user 755",
    "/opt/globbed/deep/c.js f user 755",
    "/opt/globbed/twin.js f user 755",
    "/opt/globbed/é d.js f user 755",
    "/opt/src d user 755",
    "/opt/src/deep d user 755",
    "/opt/src/deep/c.js f user 755",
    "/opt/src/link l user 777",
    "/opt/src/skip.md f user 755",
    "/opt/src/twin.js f user 755",
    "/opt/src/é d.js f user 755",
    "/srv/app d app 755",
    "/srv/app/data d app 755",
    "/srv/app/data/ran-as f app 644",
    "/tmp d root 1777",
    "/tmp/b.txt f user 755",
  ]);
  expect(
    await sh(
      sandbox,
      "cat /opt/src/link /opt/src/twin.js; ls -d /etc/debian_version /.glovebox* 2>/dev/null; :",
    ),
  ).toBe("CC");
  expect(await sandbox.getInfo()).toMatchObject({ templateId: "steps", cpuCount: 1, memoryMB: 256 });
});

test("a step runs again only if it, its files or a step before it has changed, or it is told to", async ({
  team,
}) => {
  const context = temporaryFolder({ input: "one" });
  const rebuild = async ({ skip = false, word = "x", skipCache = false } = {}) => {
    const start = fromBase(context).runCmd("date +%N > first").copy("input", "./");
    const template = (skip ? start.skipCache() : start).setEnvs({ WORD: word }).runCmd("echo $WORD >> input");
    return (await team.build(template, "cached", { skipCache })).log;
  };

  expect(stepsThatRan(await rebuild())).toEqual(["1", "2", "4"]);
  const unchanged = await rebuild();
  expect(stepsThatRan(unchanged)).toEqual([]);
  expect(unchanged).toContain("Skipping upload of 'input', already cached");
  expect(stepsThatRan(await rebuild({ word: "y" }))).toEqual(["4"]);
  expect(stepsThatRan(await rebuild({ skip: true }))).toEqual(["4"]);
  expect(stepsThatRan(await rebuild({ skipCache: true }))).toEqual(["1", "2", "4"]);
  writeFileSync(join(context, "input"), "two");
  expect(stepsThatRan(await rebuild())).toEqual(["2", "4"]);
  expect(await sh(await team.start("cached"), "cat input")).toBe("twox");
});

test("output is streamed as text, and a failure names its step and leaves the last build in place", async ({
  team,
  server,
}) => {
  await team.build(fromBase().setEnvs({ GOOD: "yes" }), "failing");
  const broken = fromBase().setEnvs({ A: "1" }).runCmd("printf '\\033[31mno such thing\\a'; exit 3");

  const error = await failureOf(team.build(broken, "failing"));

  expect(error).toBeInstanceOf(BuildError);
  expect(error.message).toMatch(
    /^Step 2 \(RUN printf .*\) failed\. It exited with status 3\.\nno such thing$/,
  );
  expect(await sh(await team.start("failing"), "echo $GOOD")).toBe("yes");

  const slow = await Template.buildInBackground(fromBase().runCmd("echo begun; sleep 600"), "slow", team.sdk);
  const statusOf = () => Template.getBuildStatus(slow, team.sdk);
  await expect
    .poll(async () => (await statusOf()).logEntries.map(({ message }) => message))
    .toContain("begun");
  expect((await statusOf()).status).toBe("building");
  expect(await Template.exists("slow", team.sdk)).toBe(false);
  expect((await failureOf(team.start("slow"))).message).toContain("A build of it is under way");
  await server.api("POST", `/templates/slow/builds/${slow.buildId}/cancel`);
  expect(await statusOf()).toMatchObject({
    status: "error",
    reason: { step: "1", message: expect.stringContaining("cancelled") },
  });
});

test("steps have a sandbox's limits, and a flood of output fills no more than the log", async ({ team }) => {
  const hungry = fromBase().runCmd("python3 -c 'bytearray(400 << 20)'");
  expect((await failureOf(team.build(hungry, "hungry", { memoryMB: 128 }))).message).toContain(
    "ran out of memory",
  );

  const { log } = await team.build(fromBase().runCmd("yes $(printf %01000d 0) | head -c 20M"), "noisy");
  expect(log.join("").length).toBeLessThan(2_100_000);
  expect(log).toContainEqual(expect.stringContaining("The log is full"));
  expect(log).toContain("Built noisy:default");
});

test("tags name builds, and can be moved and removed", async ({ team }) => {
  const versionIn = async (name: string) => sh(await team.start(name), "echo $VERSION");
  const first = await team.build(fromBase().setEnvs({ VERSION: "1" }), "Tagged:v1", { tags: ["stable"] });
  const second = await team.build(fromBase().setEnvs({ VERSION: "2" }), "tagged");

  expect([first.tags, second.tags]).toEqual([["v1", "stable"], ["default"]]);
  expect(
    await Promise.all(["tagged:v1", "default/tagged", `tagged:${first.buildId}`].map(versionIn)),
  ).toEqual(["1", "2", "1"]);
  expect(await Template.assignTags("tagged", ["stable"], team.sdk)).toEqual({
    buildId: second.buildId,
    tags: ["stable"],
  });
  await Template.removeTags("tagged", "v1", team.sdk);
  expect(await Template.getTags("tagged", team.sdk)).toMatchObject([
    { tag: "stable", buildId: second.buildId },
    { tag: "default", buildId: second.buildId },
  ]);
  expect((await failureOf(team.start("tagged:v1"))).message).toContain("Its tags are: stable, default");
  expect(
    await Promise.all(
      ["tagged", "tagged:v1", "base", "other"].map((name) => Template.exists(name, team.sdk)),
    ),
  ).toEqual([true, false, true, false]);
  for (const target of [":v1", "tagged:", "tagged:v1"])
    await failureOf(Template.assignTags(target, ["x"], team.sdk));
  const named = { metadata: { "glovebox.name": "tagged-one" } };
  await team.start("tagged:stable", named);
  expect((await failureOf(team.start("tagged", named))).message).toContain(
    "differs from this request in its template",
  );
  expect((await Sandbox.list({ ...team.sdk, query: { template: "tagged" } }).nextItems()).length).toBe(4);
});

test("a template is built on another, or from a Dockerfile, through more steps than a stack has layers", async ({
  team,
}) => {
  const dockerfile = 'FROM e2bdev/base\nENV GOPATH="/go"\nCOPY a b /dest/\nRUN echo $GOPATH > /dest/made';
  await team.build(
    Template({ fileContextPath: temporaryFolder({ a: "a", b: "b" }) }).fromDockerfile(dockerfile),
    "parent",
  );
  let child = Template().fromTemplate("parent").remove("/dest/a", { user: "root" });
  for (let step = 0; step < 16; step++) child = child.runCmd(`echo -n ${step % 10} >> count`);

  await team.build(child, "child");

  const sandbox = await team.start("child");
  expect(await sh(sandbox, "cat /dest/* count")).toBe("b/go\n0123456789012345");
  expect((await failureOf(team.build(Template().fromTemplate("absent"), "orphan"))).message).toMatch(
    /^The base .*"absent" was not found/,
  );
});

test("snapshots, forks and paused sandboxes outlive their template, whose layers go with the last of them", async ({
  startServer,
}) => {
  const server = await startServer({ pool: 0, flags: ["--image-cache", "0"] });
  const team = builderOn(server);
  await team.build(fromBase().runCmd("echo built > mark"), "fleeting");
  const waiting = await Template.buildInBackground(fromBase().runCmd("sleep 600"), "interrupted", team.sdk);
  const source = await team.start("fleeting");
  await sh(source, "echo changed >> mark");
  const { snapshotId } = await source.createSnapshot();
  await source.pause({ mode: "filesystem" });

  await server.crash();
  await server.restart();

  expect(await Template.getBuildStatus(waiting, team.sdk)).toMatchObject({
    status: "error",
    reason: { message: expect.stringContaining("server stopped") },
  });
  const fresh = await team.start("fleeting");
  expect(await sh(fresh, "cat mark")).toBe("built");
  expect((await server.api("DELETE", "/templates/fleeting")).status).toBe(204);
  expect((await failureOf(team.start("fleeting"))).message).toContain("was not found");
  const heirs = [
    await source.connect(),
    await team.start(snapshotId),
    ...((await source.fork()) as Sandbox[]),
  ];
  for (const heir of heirs) expect(await sh(heir, "cat mark")).toBe("built\nchanged");

  await Promise.all([fresh, ...heirs].map((sandbox) => sandbox.kill()));
  await Sandbox.deleteSnapshot(snapshotId, team.sdk);
  await expect.poll(() => [...readdirSync(server.home.layers), ...server.sandboxFolders()]).toEqual([]);
});

test("another team sees a template only while it is public, and never its builds or uploads", async ({
  server,
  team,
}) => {
  const other = builderOn(server, await server.addTeam("other"));
  const asOther = { headers: { "X-API-Key": other.sdk.apiKey } };
  const template = fromBase(temporaryFolder({ private: "mine" })).copy("private", "./");
  const { buildId } = await team.build(template, "owned");

  for (const name of ["owned", "default/owned"])
    expect((await failureOf(other.start(name))).message).toContain("was not found");
  await server.api("PATCH", "/v2/templates/owned", { json: { public: true } });
  expect(await sh(await other.start("default/owned"), "cat private")).toBe("mine");

  const path = "/templates/default%2Fowned";
  const calls = [
    ["GET", path],
    ["DELETE", path],
    ["GET", `${path}/builds/${buildId}/status`],
    ["GET", `${path}/files/abc`],
  ];
  for (const [method, url] of calls) expect((await server.api(method, url, asOther)).status, url).toBe(404);
  expect((await server.api("PUT", "/pools/default%2Fowned", { ...asOther, json: {} })).status).toBe(403);
  expect((await other.build(template, "owned")).log).toContain("Uploaded 'private'");
});

test("bad names, sizes, steps and uploads are refused with the reason", async ({ server, team, sandbox }) => {
  const refusal = async (name: string, options = {}, template = fromBase()) =>
    (await failureOf(team.build(template, name, options))).message;
  await sandbox.createSnapshot({ name: "taken" });

  expect(await refusal("two words")).toContain("cannot name a template");
  expect(await refusal("fine:no good")).toContain("cannot be a tag");
  expect(await refusal("stranger/name")).toContain("another team's name");
  expect(await refusal("base")).toContain("built-in");
  expect(await refusal("taken")).toContain("a snapshot");
  expect(await refusal("big", { cpuCount: 9999 })).toContain("CPUs, not 9999");
  expect(await refusal("steps2", {}, fromBase().runCmd("true", { user: "nobody-here" }))).toMatch(
    /^Step 1 .*nobody-here/,
  );
  expect(await refusal("steps2", {}, fromBase().setUser("a b"))).toContain("cannot name a user");
  expect(
    await refusal("steps2", {}, fromBase().setEnvs({ A: "a".repeat(90_000), B: "$A".repeat(5000) })),
  ).toContain("expand to over");
  expect((await failureOf(sandbox.createSnapshot({ name: "steps2" }))).message).toContain(
    "name of a template",
  );

  const upload = async (body: Buffer) => {
    const { url } = (await server.api("GET", "/templates/steps2/files/abc")).body;
    return { url, ...(await send("PUT", url, { body })) };
  };
  const tar = pack();
  tar.entry({ name: "../escape" }, "x");
  tar.finalize();
  const whole = execFileSync("tar", ["-cz", "-C", temporaryFolder({ a: "a".repeat(5000) }), "a"]);
  expect((await upload(await buffer(tar))).body.message).toContain("leads outside");
  for (const body of [Buffer.from("not a tar".repeat(100)), whole.subarray(0, -30)])
    expect((await upload(body)).status).toBe(400);
  expect((await server.api("GET", "/templates/steps2/files/abc")).body.present).toBe(false);
  const header =
    "import sys, tarfile; t = tarfile.TarInfo('d'); t.type = b'5'; t.size = 512; sys.stdout.buffer.write(t.tobuf() + bytes(2048))";
  await sh(sandbox, `python3 -c "${header}" > sized-folder.tar`);
  const sizedFolder = Buffer.from(await sandbox.files.read("sized-folder.tar", { format: "bytes" }));
  expect((await upload(sizedFolder)).body.message).toContain("a folder has a size");
  const { url, status } = await upload(whole);
  expect([status, (await send("PUT", url, { body: whole })).status]).toEqual([200, 401]);
});

test("the oldest SDK builds too, with its own ready check in an image that has no ss", async ({
  server,
  team,
}) => {
  for (const [name, value] of Object.entries(server.env)) vi.stubEnv(name, value);
  const template = oldest
    .Template({ fileContextPath: temporaryFolder({ "index.html": "old" }) })
    .fromImage("scratch")
    .copy("index.html", "/home/user/")
    .setStartCmd("/.glovebox/busybox httpd -f -p 8000", oldest.waitForPort(8000));

  await oldest.Template.build(template, { alias: "oldest" });

  expect(await sh(await team.start("oldest"), "/.glovebox/busybox wget -qO- 127.0.0.1:8000")).toBe("old");
});

test("the stand-in for sudo serves only the user that the build named", async ({ team }) => {
  await team.build(Template().fromImage("scratch").setUser("guest"), "bare");
  const sandbox = await team.start("bare");
  const show = "/bin/bash -c 'echo $EUID $HOME $A'";

  expect(await sh(sandbox, `sudo -E A=1 ${show}; sudo -u guest ${show}`, { user: "user" })).toBe(
    "0 /root 1\n1001 /home/guest",
  );
  expect(await attempt(sandbox, `sudo ${show}`)).toMatchObject({
    exitCode: 1,
    stdout: "",
    stderr: expect.stringContaining("does not name you"),
  });
});

test("a glob that backtracks is given up on", () => {
  const entries = [{ path: "a".repeat(200), type: "file" }];

  expect(() => select({ entries } as any, [`${"*a".repeat(12)}*b`])).toThrow("fewer wildcards");
});
