/** What `npm pack` makes, and what it does once it is installed. */
import {
  chmodSync,
  chownSync,
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
} from "node:fs";
import { rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { CPUS, PROGRAMS } from "../../scripts/setup/targets.cjs";
import { readConnection } from "../../src/connection.ts";
import { LayerTool } from "../../src/lanes/layer-tool.ts";
import { Spawner } from "../../src/lanes/spawner.ts";
import { CHECKOUT } from "../cli/launcher.ts";
import { temporaryFolder } from "../images/folders.ts";
import { scaled } from "../support/deadlines.ts";
import { IS_LONG_RUN } from "../support/seeds.ts";
import { expectToWork, smallHome, withSdk } from "./main-job.ts";
import {
  attempt,
  type Installed,
  installGlobally,
  installInProject,
  pack,
  run,
  withoutCrossCompiler,
} from "./npm.ts";
import { LOCKED } from "./registry.ts";

const OLDEST_PEER = LOCKED[""].peerDependencies.e2b.replace("^", "");

let scratch: string;
let tarball: string;
let local: Installed;

beforeAll(async () => {
  scratch = mkdtempSync("/var/tmp/glovebox-package-");
  chmodSync(scratch, 0o711);
  tarball = await pack(join(scratch, "packed"));
  local = await installInProject(tarball, join(scratch, "project"));
}, scaled(300_000));
afterAll(() => rmSync(scratch, { recursive: true }));

const asUser = (uid: number) => ["setpriv", `--reuid=${uid}`, `--regid=${uid}`, "--clear-groups"];
const find = async (folder: string, ...args: string[]) =>
  (await run(["find", ".", ...args], { cwd: folder })).trim().split("\n").toSorted();

test("it works in a project, brings only e2b and SQLite, and writes nothing in its own folder", async () => {
  const entries = () => find(local.folder, "-printf", "%p %C@\n");
  const before = await entries();

  const home = await expectToWork(local);
  const { url } = readConnection(home, 0)!;
  const cost = await run([local.command, "cost"], { env: { GLOVEBOX_HOME: home.root } });
  const help = await run([local.command, "--help"]);

  expect(help).toContain("Usage: glovebox");
  expect(cost).toContain("E2B");
  for (const path of ["/console/", "/docs/start.js"]) expect((await fetch(url + path)).status).toBe(200);
  expect(await entries()).toEqual(before);
  expect(existsSync(join(local.folder, "node_modules"))).toBe(false);
  expect(existsSync(join(local.user, "node_modules/commander"))).toBe(false);
});

test("help's bytecode is kept in a user's own cache, which root leaves alone", async () => {
  const [home, uid] = [join(scratch, "home"), 4321];
  mkdirSync(home);
  chownSync(home, uid, uid);
  const help = (...as: string[]) =>
    run([...as, local.command, "--help"], { env: { HOME: home, XDG_CACHE_HOME: "" } });

  // As after `sudo -E`.
  await help();
  expect(readdirSync(home)).toEqual([]);

  await help(...asUser(uid));
  expect(readdirSync(join(home, ".cache/glovebox/help-code"))).toHaveLength(1);
});

test("beside an e2b that the SDK cannot use, npm refuses it and names the versions", async () => {
  const e2b = LOCKED["node_modules/e2b-oldest"].version;

  await expect(installInProject(tarball, join(scratch, "old"), { e2b })).rejects.toThrow(
    `peer e2b@"^${OLDEST_PEER}" from glovebox`,
  );
});

if (IS_LONG_RUN) {
  test("the SDK's sandboxes and volumes are those of the project's own e2b, at the oldest that it allows", async () => {
    const project = await installInProject(tarball, join(scratch, "oldest"), {
      e2b: OLDEST_PEER,
      isLocked: false,
    });
    const program = `const { Sandbox, Volume } = await import("e2b");
      const volume = await glovebox.volumes.create("data");
      await volume.writeFile("/a", "shared");
      const sandbox = await glovebox.sandboxes.create({ volumes: { "/data": volume } });
      const [fork] = await (await glovebox.sandboxes.create()).fork();
      console.log(volume instanceof Volume, fork instanceof Sandbox, (await sandbox.commands.run("cat /data/a")).stdout)`;

    expect(await withSdk(project, smallHome(), program)).toBe("true true shared\n");
  });

  test("it works globally from a user's private home, and an upgrade leaves sandboxes running", async () => {
    const [prefix, home, uid] = [join(scratch, "a home/.nvm"), smallHome(), 4321];
    const global = await installGlobally(tarball, prefix, { umask: "077" });
    cpSync(process.execPath, join(prefix, "bin/node"));
    await run(["chown", "-hR", `${uid}:${uid}`, dirname(prefix)]);
    chmodSync(home.root, 0o711);
    const env = { GLOVEBOX_HOME: home.root, PATH: `${join(prefix, "bin")}:${process.env.PATH}` };

    writeFileSync(join(prefix, "bin/sudo"), "#!/bin/sh\nexit 1\n", { mode: 0o755 });
    const { stderr } = await attempt([...asUser(uid), "glovebox", "start"], { env });
    expect(stderr).toMatch(/su -c .*\.nvm\/bin.*:\$PATH glovebox start'/);
    // As sudo would have run it.
    await run(["glovebox", "start"], { env: { ...env, SUDO_UID: String(uid) } });
    expect(await run([...asUser(uid), "glovebox", "run", "--", "echo", "hi"], { env })).toBe("hi\n");

    const start = `const sandbox = await glovebox.sandboxes.create();
    await sandbox.commands.run("setsid sleep 4242 >/dev/null 2>&1 &"); console.log(sandbox.sandboxId)`;
    const id = (await withSdk(global, home, start)).trim();
    const agent = join(global.folder, `dist/linux-${process.arch}/agent`);
    const old = statSync(agent).ino;
    await installGlobally(tarball, prefix);
    expect(statSync(agent).ino).not.toBe(old);
    await run(["glovebox", "stop"], { env });

    const look = `const sandbox = await glovebox.sandboxes.connect("${id}");
    console.log((await sandbox.commands.run("pgrep -ax sleep")).stdout)`;
    expect(await withSdk(global, home, look)).toContain("sleep 4242");
    const { next } = JSON.parse(await run(["glovebox", "uninstall", "--dry-run", "--json"], { env }));
    expect(next).toContain(`npm uninstall --global --prefix "${prefix}" glovebox`);
  });
}

test("it holds the templates as git has them, dotfiles and modes too, and nothing that does not run", async () => {
  const listing = [
    "-type",
    "f",
    "!",
    "-name",
    "*.pyc",
    "(",
    "-perm",
    "-100",
    "-printf",
    "%p x\n",
    "-o",
    "-print",
    ")",
  ];

  expect(await find(join(local.folder, "templates"), ...listing)).toEqual(
    await find(join(CHECKOUT, "templates"), ...listing),
  );
  expect(await find(join(CHECKOUT, "templates"), "-type", "l", "-o", "-name", ".gitignore")).toEqual([""]);
  const files = await find(local.folder, "-type", "f");
  expect(
    files.filter((path) => /\.(map|cache|c)$|^\.\/(src|test|bench|dist\/(bench|stamps))\//.test(path)),
  ).toEqual([]);
  expect(files.filter((path) => /dist\/(main|whole)-\w{8}\.js$/.test(path))).toHaveLength(2);
  expect(files).toEqual(expect.arrayContaining(["./LICENSE", "./deploy/lima.yaml", "./docs/laptops.md"]));
});

test("SQLite's native part is of the version that is bundled", () => {
  const { optionalDependencies } = JSON.parse(readFileSync(join(local.folder, "package.json"), "utf8"));
  const { version } = LOCKED["node_modules/libsql"];

  expect(optionalDependencies).toEqual(
    Object.fromEntries(CPUS.map((cpu) => [`@libsql/linux-${cpu}-gnu`, version])),
  );
});

test("the notices cover every package that the source maps name, and the C library", () => {
  const notices = readFileSync(join(local.folder, "dist/THIRD-PARTY-NOTICES.txt"), "utf8");
  const whole = readdirSync(join(local.folder, "dist")).find((name) => name.startsWith("whole-"));
  const { sources } = JSON.parse(readFileSync(join(CHECKOUT, `dist/${whole}.map`), "utf8"));
  const mapped = sources.flatMap((path) => /.*node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(path)?.[1] ?? []);

  expect(mapped).toContain("hono");
  const bundled = new Set([
    ...mapped,
    "quickjs-wasi",
    "react-dom",
    "@xterm/xterm",
    "uplot",
    "swagger-ui-dist",
    "GNU C Library",
  ]);
  // A folder of the MCP server's own repository, under its licence.
  bundled.delete("@modelcontextprotocol/core-internal");
  expect([...bundled].filter((name) => !notices.includes(`=\n${name} `))).toEqual([]);
  expect(notices).toContain(readFileSync(join(CHECKOUT, "node_modules/hono/LICENSE"), "utf8").trim());
  expect(notices).toContain("GNU LESSER GENERAL PUBLIC LICENSE");
});

/** The `gpu` program runs in the `base` template, which is Debian 13. */
const NEWEST_GLIBC_MINOR = 41;

test.for([
  ["x64", "X86-64"],
  ["arm64", "AArch64"],
])(
  "the programs for %s are for that CPU, and need no library that may be missing",
  async ([cpu, machine]) => {
    for (const name of PROGRAMS) {
      const path = join(local.folder, `dist/linux-${cpu}`, name);
      const elf = await run(["readelf", "--file-header", "--dynamic", "--version-info", path], {
        env: { LC_ALL: "C" },
      });
      const libraries = [...elf.matchAll(/\(NEEDED\).*\[(.*)\]/g)].map(([, library]) => library);
      const minors = [...elf.matchAll(/GLIBC_2\.(\d+)/g)].map(([, minor]) => Number(minor));

      expect(elf).toMatch(new RegExp(`Machine:.*${machine}`));
      expect(statSync(path).mode & 0o111).toBe(0o111);
      expect(libraries.filter((each) => name !== "gpu" || !/^(libc\.|libdl\.|ld-linux)/.test(each!))).toEqual(
        [],
      );
      expect(Math.max(0, ...minors)).toBeLessThanOrEqual(NEWEST_GLIBC_MINOR);
    }
  },
);

test("under an emulator, arm64's spawner carries out a plan, its layer tool merges, and the others start", async () => {
  const emulated = (name: string) => [
    "qemu-aarch64",
    "-L",
    "/usr/aarch64-linux-gnu",
    join(local.folder, "dist/linux-arm64", name),
  ];
  const wrapper = (name: string) => [
    `linux-${process.arch}/${name}`,
    `#!/bin/sh\nexec ${emulated(name).join(" ")} "$@"\n`,
  ];
  const folder = temporaryFolder({
    ...Object.fromEntries(["spawner", "layers"].map(wrapper)),
    "lower/both": "old",
    "lower/kept": "kept",
  });
  const [lower, upper, merged] = ["lower", "upper", "merged"].map((name) => join(folder, name));
  const spawner = new Spawner(folder);
  onTestFinished(() => spawner.close());

  await spawner.run([
    ["mkdir", upper!, 0o755],
    ["create", join(upper!, "both"), "new"],
  ]);
  await new LayerTool(spawner, folder).merge({ folder: merged!, reserveBytes: 0 }, [lower!, upper!], []);

  expect(await run(["grep", "", "both", "kept"], { cwd: merged })).toBe("both:new\nkept:kept\n");
  expect((await attempt(emulated("agent"))).stderr).toContain("usage: agent");
  expect((await attempt([...emulated("sudo"), "-x"])).stderr).toContain("this stand-in knows only");
  expect((await attempt(emulated("gpu"))).stderr).toContain("give one of");
});

test("a pack with no cross compiler fails, and says what to install", async () => {
  const folder = temporaryFolder();
  const env = withoutCrossCompiler(join(folder, "bin"));

  const { status, stderr } = await attempt(["npm", "pack", "--pack-destination", folder], {
    cwd: CHECKOUT,
    env,
  });

  expect(status).not.toBe(0);
  expect(stderr).toMatch(/no compiler for Linux on[^]*apt-get install .*-cross/);
  expect(readdirSync(folder)).toEqual(["bin"]);
});

test.for([
  ["its build", /\/dist$/, "--ignore-scripts=false"],
  ["its C programs", /\/dist\/linux-/, "apt-get install gcc"],
  ["SQLite", /^$/, "--include=optional"],
] as const)("a copy that lacks %s gives the cure", async ([, leftOut, cure]) => {
  const copy = join(temporaryFolder(), "glovebox");
  mkdirSync(copy);
  cpSync(local.folder, copy, {
    recursive: true,
    filter: (path) => !leftOut.test(path) && !path.endsWith("/templates"),
  });

  const result = await attempt([join(copy, "bin/glovebox.cjs"), "start"], {
    env: { GLOVEBOX_HOME: join(copy, "home") },
  });

  expect(result).toMatchObject({ status: 125, stderr: expect.stringContaining(cure) });
});

test("Node leaves --env-file to the command line", async () => {
  const folder = temporaryFolder({ ".env": "NODE_OPTIONS=--require=./missing.cjs\n" });

  for (const file of [".env", "no-such-file"]) {
    const help = await run([local.command, "run", "--help", "--env-file", file], { cwd: folder });
    expect(help).toContain("Usage: glovebox run");
  }
});
