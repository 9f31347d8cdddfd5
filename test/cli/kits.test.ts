/** Which commands fetch kits, and when an earlier kit goes. The only mirror is an empty folder. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import {
  copyFileSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { recallFlags } from "../../src/cli/settings/remembered.ts";
import { settle } from "../../src/cli/settings/startup.ts";
import { kitsNeededBy } from "../../src/cli/setup-kits.ts";
import type { Home } from "../../src/home.ts";
import { temporaryFolder } from "../images/folders.ts";
import { startTinyInstallation } from "../images/tiny-template.ts";
import { TEST_IMAGES } from "../support/server.ts";
import { glovebox, temporaryHome } from "./launcher.ts";

/** It has the shared templates. */
function homeWithoutKits() {
  const home = temporaryHome();
  rmSync(home.images);
  mkdirSync(home.images);
  for (const name of ["blobs", "manifests", "templates", "unpacked"])
    symlinkSync(join(TEST_IMAGES, name), join(home.images, name));
  writeFileSync(join(home.root, "config.toml"), "pool = 0\nport = 0\n", { mode: 0o600 });
  const empty = temporaryFolder({ runsc: "#!/bin/sh\necho runsc version 0.0~20221219.0" });
  const env = { GLOVEBOX_DEBIAN_MIRROR: `file://${empty}`, PATH: `${empty}:${process.env.PATH}` };
  return { home, run: (...args: string[]) => glovebox(home, args, { env }) };
}

const warnings = (home: Home) => readFileSync(home.log, "utf8").match(/The \w+ lane is unavailable/g);

test("without a mirror set-up goes on and says so, and a refresh fails", async () => {
  const { run } = homeWithoutKits();
  const failure = /programs for gvisor.* failed.*setup --kits[^]*GLOVEBOX_DEBIAN_MIRROR/;

  expect(await run("setup")).toMatchObject({ status: 0, stderr: expect.stringMatching(failure) });
  expect(await run("setup", "--kits")).toMatchObject({ status: 125, stderr: expect.stringMatching(failure) });
  expect((await run("setup", "--no-kits")).stderr).not.toContain("Fetching");
});

test("a start fetches only the kit that is asked for, and only the default lane is complained of", async () => {
  const { home, run } = homeWithoutKits();

  const { stderr } = await run("run", "--lane", "gvisor", "--", "true");
  expect(stderr).toContain("Fetching the programs for gvisor from");
  expect(warnings(home)).toBeNull();
  expect(await run("doctor")).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(
      /gvisor: unavailable\n +Boundary: user-space-kernel[^]*?Fix: .*glovebox setup/,
    ),
  });
  await run("stop");

  expect((await run("start", "--lane", "gvisor")).stderr).toContain("Fetching the programs for gvisor from");
  expect(warnings(home)).toEqual(["The gvisor lane is unavailable"]);
  expect(await run("doctor")).toMatchObject({
    status: 1,
    stdout: expect.stringContaining("Default lane: gvisor"),
  });
});

test("the config file and the remembered flags carry the lane and emulation, and so decide the kits", async () => {
  const { home, run } = homeWithoutKits();
  const needed = async () => kitsNeededBy(home, (await settle(home, recallFlags(home))).options);
  expect(await needed()).toEqual([]);

  writeFileSync(
    join(home.root, "config.toml"),
    'pool = 0\nport = 0\nlane = "gvisor"\nallow-emulation = true',
  );
  expect(await needed()).toEqual(["gvisor", "microvm"]);

  expect((await run("start", "--lane", "container", "--no-allow-emulation")).stderr).not.toContain(
    "Fetching",
  );
  expect(await needed()).toEqual([]);
});

test("an earlier kit goes once neither the server nor a sandbox runs on it", async () => {
  const installation = await startTinyInstallation();
  const { server, images } = installation;
  onTestFinished(() => installation.dispose());
  const kits = join(images, "kits");
  for (const id of ["unused", "running", "new"]) {
    mkdirSync(join(kits, `gvisor-${id}`), { recursive: true });
    copyFileSync("/bin/sleep", join(kits, `gvisor-${id}`, "runsc"));
  }
  writeFileSync(
    join(kits, "gvisor.json"),
    JSON.stringify({ version: 1, id: "new", versions: { runsc: "3" } }),
  );
  const sandbox = spawn(join(kits, "gvisor-running/runsc"), ["600"], { argv0: "sleep" });
  onTestFinished(() => void sandbox.kill());
  const pruned = async (json = {}) =>
    (await server.control("POST", "/prune", json)).body.removed.map(({ kind, id }) => `${kind} ${id}`);

  expect(await pruned()).toEqual([]);
  await server.stop();
  await server.restart();

  expect((await server.control("GET", "/df")).body).toMatchObject({
    kits: { count: 3, reclaimableBytes: expect.toSatisfy((bytes) => bytes > 0) },
  });
  expect(await pruned({ dryRun: true })).toEqual(["kit gvisor-unused"]);
  expect(await pruned()).toEqual(["kit gvisor-unused"]);
  sandbox.kill();
  await once(sandbox, "exit");
  expect(await pruned()).toEqual(["kit gvisor-running"]);
  expect(readdirSync(kits)).toEqual(["gvisor-new", "gvisor.json", "lock"]);
});
