/** `@e2b/cli`, unchanged. It looks for updates, so it runs on the mock network's machine, with a home of its own. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { Sandbox } from "e2b";
import { buildSync } from "esbuild";
import { expect, onTestFinished } from "vitest";
import { finished } from "../cli/launcher.ts";
import { temporaryFolder } from "../images/folders.ts";
import { networkTest } from "../network/harness/fixtures.ts";
import { CHECKOUT } from "../support/server.ts";

const E2B = [process.execPath, join(CHECKOUT, "node_modules/@e2b/cli/dist/index.js")];

const DOCKERFILE = `FROM e2bdev/base
COPY greeting.txt /home/user/
RUN echo built > /tmp/step
`;

interface Cli {
  /** Its home, and its working folder. */
  folder: string;
  start(command: string[]): ReturnType<typeof startIn>;
  /** Resolves to its stdout, and fails unless it exits with 0. */
  run(...args: string[]): Promise<string>;
}

function startIn(wrapper: string[], folder: string, env: object, command: string[]) {
  const [program, ...args] = [...wrapper, "env", `--chdir=${folder}`, ...command];
  const child = spawn(program!, args, { env: { PATH: process.env.PATH, HOME: folder, ...env } });
  onTestFinished(() => void child.kill("SIGKILL"));
  return child;
}

const test = networkTest(() => ({ pool: 0 })).extend<{ e2b: Cli }>({
  e2b: ({ network, server }, use) => {
    const folder = temporaryFolder();
    const start = (command: string[]) => startIn(network.machine.wrapper, folder, server.env, command);
    async function run(...args: string[]): Promise<string> {
      const child = start([...E2B, ...args]);
      child.stdin.end();
      const { status, stdout, stderr } = await finished(child);
      if (status !== 0) throw new Error(`e2b ${args.join(" ")} exited with ${status}:\n${stdout}${stderr}`);
      return stripVTControlCharacters(stdout);
    }
    return use({ folder, start, run });
  },
});

test("template create, publish, list and delete", async ({ e2b, server }) => {
  writeFileSync(join(e2b.folder, "e2b.Dockerfile"), DOCKERFILE);
  writeFileSync(join(e2b.folder, "greeting.txt"), "hello ");
  const start = ["--cmd", "echo up >/tmp/started; sleep 600", "--ready-cmd", "test -s /tmp/started"];
  const neighbour = { ...server.sdk, apiKey: await server.addTeam("neighbours") };

  const log = await e2b.run(
    "template",
    "create",
    "My-App",
    ...start,
    "--cpu-count",
    "1",
    "--memory-mb",
    "256",
  );

  expect(log).toContain("echo built");
  expect(await e2b.run("template", "publish", "my-app", "--yes")).toContain("Published as: default/my-app");
  expect(await e2b.run("template", "list")).toMatch(/Public\W+my-app\W+my-app\W+1\W+256\b/);
  const sandbox = await Sandbox.create("default/my-app", neighbour);
  expect((await sandbox.commands.run("cat ~user/greeting.txt /tmp/step /tmp/started")).stdout).toBe(
    "hello built\nup\n",
  );
  await e2b.run("template", "delete", "my-app", "--yes");
  expect((await server.api("GET", "/templates")).body).toEqual([]);
});

test("the scripts that template init and migrate write build templates, and unpublish hides one", async ({
  e2b,
  server,
}) => {
  mkdirSync(join(e2b.folder, "old"));
  writeFileSync(join(e2b.folder, "old/e2b.Dockerfile"), DOCKERFILE);
  writeFileSync(join(e2b.folder, "old/greeting.txt"), "hello");
  writeFileSync(
    join(e2b.folder, "old/e2b.toml"),
    'template_id = "migrated"\ndockerfile = "e2b.Dockerfile"\n',
  );

  await e2b.run("template", "init", "--name", "fresh", "--language", "typescript");
  await e2b.run("template", "migrate", "--path", "old", "--language", "typescript");

  for (const folder of ["fresh", "old"]) {
    const outfile = join(e2b.folder, folder, "build.mjs");
    const entryPoints = [join(e2b.folder, folder, "build.prod.ts")];
    buildSync({ entryPoints, outfile, bundle: true, packages: "external", format: "esm", platform: "node" });
    symlinkSync(join(CHECKOUT, "node_modules"), join(e2b.folder, folder, "node_modules"));
    expect(await finished(e2b.start([process.execPath, outfile]))).toMatchObject({ status: 0 });
  }
  expect((await server.api("GET", "/templates")).body.slice(-2)).toMatchObject([
    { templateID: "fresh", buildStatus: "ready" },
    { templateID: "migrated", buildStatus: "ready" },
  ]);
  await server.api("PATCH", "/v2/templates/fresh", { json: { public: true } });
  await e2b.run("template", "unpublish", "fresh", "--yes");
  expect((await server.api("GET", "/templates/fresh")).body.public).toBe(false);
});

test("sandbox create, exec, list, info, metrics, pause, resume, snapshot, kill and logs", async ({
  e2b,
  server,
}) => {
  const id = (
    await e2b.run("sandbox", "create", "--detach", "--timeout", "300", "--lifecycle.ontimeout", "pause")
  ).trim();
  const stateOf = async () => (await server.api("GET", `/sandboxes/${id}`)).body.state;

  const exec = e2b.start([
    ...E2B,
    "sandbox",
    "exec",
    "-u",
    "root",
    "-c",
    "/tmp",
    "-e",
    "A=1",
    id,
    "cat; echo $A $USER $PWD; exit 7",
  ]);
  exec.stdin.end("piped ");

  expect(await finished(exec)).toMatchObject({ status: 7, stdout: "piped 1 root /tmp\n" });
  expect(await e2b.run("sandbox", "info", id)).toMatch(/Template ID: base[^]*"onTimeout": "pause"/);
  expect(await e2b.run("sandbox", "metrics", id)).toMatch(/Memory: +\d+ \/ 512 +MiB/);
  await e2b.run("sandbox", "pause", id);
  expect(await e2b.run("sandbox", "list", "--state", "paused", "--template", "base")).toContain(id);
  await e2b.run("sandbox", "resume", id);
  expect(await stateOf()).toBe("running");

  expect(await e2b.run("sandbox", "snapshot", "create", id, "--name", "saved")).toContain(
    "default/saved:default",
  );
  expect(await e2b.run("sandbox", "snapshot", "list", id)).toContain("default/saved:default");
  expect(await e2b.run("sandbox", "snapshot", "delete", "default/saved:default")).toContain(
    "has been deleted",
  );
  await e2b.run("sandbox", "kill", "--all");

  const lines = await e2b.run("sandbox", "logs", id, "--format", "json", "--loggers", "sandbox,command");
  const logs = lines
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(logs.map(({ message }) => message)).toEqual(
    expect.arrayContaining(["sandbox.created", "command.started", "sandbox.paused", "sandbox.ended"]),
  );
  expect(logs.at(-1)).toMatchObject({ logger: "sandbox", reason: "killed" });
});

test("sandbox connect gives a terminal, and logs --follow shows what the gate refuses", async ({
  e2b,
  create,
}) => {
  const sandbox = await create({ allowInternetAccess: false });
  const { sandboxId } = sandbox;
  const follower = e2b.start([...E2B, "sandbox", "logs", sandboxId, "--follow", "--level", "warn"]);
  const command = [...E2B, "sandbox", "connect", sandboxId].map((word) => `'${word}'`).join(" ");
  const terminal = e2b.start(["script", "--quiet", "--return", "--command", command, "/dev/null"]);
  const seen = { screen: "", log: "" };
  terminal.stdout.on("data", (bytes) => (seen.screen += bytes));
  follower.stdout.on("data", (bytes) => (seen.log += bytes));
  const exits = [terminal, follower].map((child) => once(child, "close"));

  await expect.poll(() => seen.screen).toContain("user@");
  terminal.stdin.write("getent hosts refused.test; echo answer$((6 * 7)); exit 0\n");

  expect(await exits[0]).toEqual([0, null]);
  expect(seen.screen).toContain("answer42");
  await expect.poll(() => seen.log).toContain("refused.test");
  await sandbox.kill();
  expect(await exits[1]).toEqual([0, null]);
  expect(seen.log).not.toContain("sandbox.created");
});

test("logs are the team's own, and start and limit pick among them", async ({ server, create }) => {
  const sandbox = await create();
  await sandbox.commands.run("sleep 0.01");
  await sandbox.kill();
  const path = `/sandboxes/${sandbox.sandboxId}/logs`;
  const messages = async (query: string) =>
    (await server.api("GET", path + query)).body.logEntries.map(({ message }) => message);

  const { logs, logEntries } = (await server.api("GET", path)).body;

  expect(logEntries[0]).toMatchObject({ level: "info", fields: { template: "base", memoryMiB: "512" } });
  expect(await messages("?limit=1")).toEqual(["sandbox.created"]);
  expect(await messages(`?start=${Date.parse(logs.at(-1).timestamp)}`)).toEqual(["sandbox.ended"]);
  expect((await server.api("GET", `${path}?start=soon`)).status).toBe(400);
  const headers = { "X-API-Key": await server.addTeam("strangers") };
  expect((await server.api("GET", path, { headers })).status).toBe(404);
});
