/** `glovebox template`. */
import { execFileSync } from "node:child_process";
import { symlinkSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { expect } from "vitest";
import { readsContext } from "../../src/cli/template-context.ts";
import { folderUpload } from "../../src/cli/template-upload.ts";
import { finished, glovebox, launch } from "../cli/launcher.ts";
import { temporaryFolder } from "../images/folders.ts";
import { until } from "../support/deadlines.ts";
import { test } from "../support/fixtures.ts";
import { busyboxEntries, descriptorOf, imageOf, TestRegistry } from "../support/registry.ts";
import { attempt, build, inside } from "./builds.ts";

/** The lines of the steps that were found in the cache. */
function cachedIn(log: string): number[] {
  return Array.from(log.matchAll(/^Line (\d+):.*\nCached$/gm), ([, line]) => Number(line));
}

test("a context is filtered and sent once, and a change runs only the steps after it", async ({ server }) => {
  const context = temporaryFolder({
    Dockerfile:
      "FROM base\nCOPY deps /deps\nRUN echo installing\nCOPY . /app\nARG WORD\nRUN echo $WORD >/word",
    ".dockerignore": "\uFEFF**/*.log\r\n\r\n# a comment\r\n/build/ \r\n!build/keep\r\n.dockerignore",
    deps: "1",
    "src/main": "old",
    "src/debug.log": "",
    "build/keep": "",
    "build/drop": "",
  });
  symlinkSync(temporaryFolder({ outside: "" }), join(context, "link"));
  execFileSync("mkfifo", [join(context, "pipe")]);
  const run = (...flags: string[]) =>
    glovebox(server.home, ["template", "build", context, "-t", "App", "--build-arg", "WORD", ...flags], {
      env: { WORD: "passed" },
    });

  const first = await run("-t", "app:v1", "--memory", "256", "--cpus", "1");
  writeFileSync(join(context, "src/debug.log"), "ignored");
  utimesSync(join(context, "deps"), 1, 1);
  const same = await run();
  writeFileSync(join(context, "src/main"), "new");
  const changed = await run("--json");

  expect(first).toMatchObject({ status: 0, stdout: "app\napp:v1\n" });
  expect(first.stderr).toMatch(/Uploading.*\nLine 1: FROM base\n[^]*\ninstalling\n/);
  expect(same.stderr).toContain("The server has these files already");
  expect([first, same, changed].map(({ stderr }) => cachedIn(stderr))).toEqual([[], [2, 3, 4, 6], [2, 3]]);
  expect(JSON.parse(changed.stdout)).toMatchObject({ templateID: "app", tags: ["default"] });
  expect(
    await inside(server, "app", "find /app ! -type d -printf '%P %y\\n' | sort; cat /word /app/src/main"),
  ).toEqual(["Dockerfile f", "build/keep f", "deps f", "link l", "src/main f", "passed", "new"]);
  const { builds } = (await server.api("GET", "/templates/app")).body;
  expect(builds.at(-1)).toMatchObject({ memoryMB: 256, cpuCount: 1 });
});

test("a Dockerfile may lie elsewhere, with its own ignore rules and with flags that replace its start", async ({
  server,
}) => {
  const context = temporaryFolder({ ".dockerignore": "a", a: "", b: "" });
  const text = "FROM base AS one\nCOPY . /files\nCMD false\nFROM one\nRUN false";
  const file = join(temporaryFolder({ other: text, "other.dockerignore": "b\n.*" }), "other");
  const flags = [
    "--target",
    "one",
    "--start",
    "ls -A /files >/tmp/started",
    "--ready",
    "test -s /tmp/started",
  ];
  const run = (...more: string[]) =>
    glovebox(server.home, ["template", "build", context, "-f", file, "-t", "other", ...flags, ...more]);

  await run();
  const again = await run("--no-cache");

  expect([again.status, cachedIn(again.stderr)]).toEqual([0, []]);
  expect(await inside(server, "other", "cat /tmp/started")).toEqual(["a"]);
});

test("a failure says why, and exits with 125", async ({ server }) => {
  const run = async (input: string | Buffer, files = {}, flags = ["-f", "-"]) => {
    const args = ["template", "build", temporaryFolder(files), "-t", "failed", ...flags];
    const { status, stdout, stderr } = await glovebox(server.home, args, { input });
    expect([status, stdout]).toEqual([125, ""]);
    return stderr;
  };

  expect(await run("FROM base\nRUN printf 'a\\tb\\033[2J'; exit 3")).toMatch(
    /\na +b\nglovebox: Line 2 .*status 3/,
  );
  expect(await run(Buffer.from("FROM base", "utf16le"))).toContain("stdin is not UTF-8");
  expect(await run("FROM base", { ".dockerignore": "a\n[b" })).toContain(".dockerignore, line 2");
  const podman = {
    Containerfile: "FROM base\nCOPY a /",
    ".containerignore": "a",
    ".dockerignore": "",
    a: "",
  };
  expect(await run("", podman, [])).toContain('nothing to copy at "a"');
  expect(await run("", {}, [])).toContain("There is no Dockerfile");
  expect(await run("", {}, ["-t", "second"])).toContain("A build has one name");
});

test("the log is streamed, and Ctrl-C cancels the build", async ({ server }) => {
  const context = temporaryFolder({ Dockerfile: "FROM base\nRUN echo begun; sleep 1000" });
  const child = launch(server.home, ["template", "build", context, "-t", "slow"]);
  const ending = finished(child);
  let log = "";
  child.stderr.on("data", (bytes: Buffer) => (log += bytes.toString()));

  await until("the step's output", () => log.includes("\nbegun\n"));
  child.kill("SIGINT");

  expect(log).not.toMatch(/Uploading|these files/);
  expect(await ending).toMatchObject({ status: 130, stderr: expect.stringContaining("cancelled") });
  expect((await server.api("GET", "/templates/slow")).body.buildStatus).toBe("error");
});

test("templates are tagged, listed and removed, and their logs are kept", async ({ server }) => {
  const run = (...args: string[]) => glovebox(server.home, ["template", ...args]);
  await build(server, "FROM base\nRUN seq 1500", { name: "kept" });

  await run("tag", "kept", "v1", "v2");
  await build(server, "FROM base", { name: "kept" });
  expect((await run("rm", "kept:v2")).status).toBe(0);
  const [table, tagged, latest] = await Promise.all([run("ls"), run("logs", "kept:v1"), run("logs", "kept")]);
  const removed = await run("rm", "kept", "never");

  expect(table.stdout).toMatch(/^NAME +TAGS[^]*\nkept +default,v1 +ready /);
  expect(tagged.stdout).toMatch(/^Line 1: FROM base\n.*\n1\n[^]*\n1500\nBuilt/);
  expect(latest.stdout).toMatch(/^Line 1: FROM base\nBuilt/);
  expect(removed).toMatchObject({ status: 125, stderr: expect.stringContaining('no template "never"') });
  expect((await server.api("GET", "/templates/kept")).status).toBe(404);
});

test("an image comes from a layout, as a folder or a file, or from a registry", async ({
  startServer,
  onTestFinished,
}) => {
  const registry = await TestRegistry.start();
  onTestFinished(() => registry.stop());
  const server = await startServer({
    pool: 0,
    flags: [...registry.flags, "--default-registry", registry.host],
  });
  const config = {
    Env: ["WORD=image"],
    WorkingDir: "/work",
    Shell: ["/bin/env", "SHELL_OF=image", "sh", "-c"],
    Entrypoint: ["sh", "-c"],
    Cmd: ["echo own >/started"],
  };
  const image = await imageOf([busyboxEntries()], { config });
  await registry.push("tools:1", image);
  const layout = temporaryFolder({
    "oci-layout": '{"imageLayoutVersion":"1.0.0"}',
    "index.json": JSON.stringify({
      schemaVersion: 2,
      manifests: [
        { ...descriptorOf(image.manifest), annotations: { "org.opencontainers.image.ref.name": "one" } },
      ],
    }),
    "blobs/sha256/.keep": "",
  });
  for (const { digest, bytes } of [image.manifest, image.config, ...image.layers])
    writeFileSync(join(layout, "blobs", digest.replace(":", "/")), bytes);
  const file = join(temporaryFolder(), "image.tgz");
  execFileSync("tar", ["-czf", file, "-C", layout, "."]);
  const look = (name: string) => inside(server, name, "echo $WORD $PWD $(cat /started 2>&-)");

  for (const [name, source] of Object.entries({ "imported:folder": layout, "imported:file": file })) {
    const imported = await glovebox(server.home, ["template", "import", name, source, "--image", "one"]);
    expect(imported).toMatchObject({ status: 0, stdout: `${name}\n` });
  }
  expect(await look("imported:file")).toEqual(["image /work"]);
  const text =
    'FROM tools:1\nCOPY --from=tools:1 /bin/busybox .\nRUN touch $SHELL_OF\nENV WORD=$WORD-more\nCMD ["ls >/started"]\nHEALTHCHECK CMD ["test", "-s", "/started"]';
  await build(server, text, { name: "tools" });
  expect(await look("tools")).toEqual(["image-more /work busybox image"]);
  await registry.push("tools:2", await imageOf([busyboxEntries()], { config: { OnBuild: ["COPY . /app"] } }));
  expect((await attempt(server, "FROM tools:2")).failure).toMatch(/^Line 1 .*ONBUILD.*"COPY \. \/app"/);
});

test("a context is sent only for an instruction that reads it", () => {
  const reading = [
    "copy a /",
    "ADD $SOURCE /",
    "COPY <<A b /c/\r\nA",
    "RUN --mount=target=. make",
    "RUN --mount=type=cache,target=/a --mount=type=bind,source=a,target=b make",
  ];
  const others = [
    "COPY --from=a b /",
    "ADD https://files.test/$A /",
    "COPY <<A /a\r\nCOPY a /\r\nA",
    "RUN --network=none --mount=type=secret,id=a --mount=target=/a,from=b make",
  ];

  expect([...reading, ...others].filter((line) => readsContext(`FROM base\r\n${line}`))).toEqual(reading);
});

test("a file that changes after it was hashed is not sent under that hash", async () => {
  const context = temporaryFolder({ file: "before" });
  const upload = await folderUpload(context);

  writeFileSync(join(context, "file"), "after!");

  await expect(buffer(upload.read())).rejects.toThrow(/file changed while it was being sent/);
});
