/** The server's flags and its config file. */
import { execFileSync } from "node:child_process";
import { chmodSync, chownSync, mkdirSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { expect, test } from "vitest";
import { readConfigFile } from "../../src/cli/settings/config-file.ts";
import { readConnection } from "../../src/connection.ts";
import { GloveboxError } from "../../src/errors.ts";
import { type Home, locateHome } from "../../src/home.ts";
import { temporaryFolder } from "../images/folders.ts";
import { glovebox, temporaryHome } from "./launcher.ts";

const QUIET = "pool = 0\nport = 0\n";
const PASSWORD = "hunter2-canary";

function configure(home: Home, content: string | Buffer, name = "config.toml"): string {
  const path = join(home.root, name);
  writeFileSync(path, content, { mode: 0o600 });
  return path;
}

/** Starts a server, asks it for its settings, and stops it. */
async function settingsAfter(home: Home, ...args: string[]) {
  const { status, stderr } = await glovebox(home, args);
  expect(status, stderr).toBe(0);
  const { url, apiKey, controlToken } = readConnection(home, 0)!;
  const headers = { "X-API-Key": apiKey, Authorization: `Bearer ${controlToken}` };
  const { capacity } = await (
    await fetch(`${url}/capabilities`, { headers: { "X-API-Key": apiKey } })
  ).json();
  const { pool } = await (await fetch(`${url}/control/status`, { headers })).json();
  await glovebox(home, ["stop"]);
  return { overcommit: capacity.overcommit, pool: pool.size };
}

/** What `start` says of a file that it must refuse. */
async function refusalOf(content: string | Buffer, prepare = (_path: string): void => {}) {
  const home = temporaryHome();
  const path = configure(home, content);
  prepare(path);
  const { status, stderr } = await glovebox(home, ["start"]);
  expect(status).toBe(125);
  expect(stderr).toContain(path);
  return stderr;
}

test("the data folder's file is read afresh at each start, under the flags that were last given", async () => {
  const home = temporaryHome();
  configure(home, `${QUIET}overcommit = 3`);
  expect(await settingsAfter(home, "env")).toEqual({ overcommit: 3, pool: 0 });
  expect(await settingsAfter(home, "start", "--pool", "1")).toEqual({ overcommit: 3, pool: 1 });

  configure(home, `${QUIET}overcommit = 5`);

  expect(await settingsAfter(home, "env")).toEqual({ overcommit: 5, pool: 1 });
});

test("--config takes the place of the data folder's file, and is remembered", async () => {
  const home = temporaryHome();
  configure(home, "this is not read");
  const path = configure(home, `${QUIET}overcommit = 3`, "other.toml");
  expect(await settingsAfter(home, "start", "--config", relative(".", path))).toMatchObject({
    overcommit: 3,
  });

  configure(home, `${QUIET}overcommit = 4`, "other.toml");

  expect(await settingsAfter(home, "start")).toMatchObject({ overcommit: 4 });
});

test("flags remembered in version 1 still hold, and the defaults stored with them do not mask the file", async () => {
  const home = temporaryHome();
  mkdirSync(home.store);
  configure(
    home,
    '{"version":1,"options":{"host":"127.0.0.1","pool":8,"overcommit":2}}',
    "store/last-options.json",
  );
  configure(home, `${QUIET}overcommit = 3`);

  expect(await settingsAfter(home, "start")).toEqual({ overcommit: 2, pool: 0 });
});

test("a relative path starts from the file, or for a flag from the working folder", async () => {
  const folder = temporaryFolder({ "glovebox.toml": `${QUIET}runtime = "bin/from-file"` });
  const home = temporaryHome();
  const runtime = execFileSync("sh", ["-c", "command -v crun || command -v runc"], {
    encoding: "utf8",
  }).trim();
  mkdirSync(join(folder, "bin"));
  for (const name of ["from-file", "from-flag"]) symlinkSync(runtime, join(folder, "bin", name));
  const config = ["--config", join(folder, "glovebox.toml")];

  for (const flags of [[], ["--runtime", relative(".", join(folder, "bin/from-flag"))]]) {
    await glovebox(home, ["start", ...config, ...flags]);
    expect(await glovebox(home, ["run", "echo", "ran"])).toMatchObject({ status: 0, stdout: "ran\n" });
    await glovebox(home, ["stop"]);
  }
  const { stderr } = await glovebox(home, ["start", ...config, "--extra-ca", "absent.pem"]);
  expect(stderr).toContain(`--extra-ca: There is no file at ${join(process.cwd(), "absent.pem")}`);
});

test("a proxy's password is on no command line, in no log, and in no file that others can read", async () => {
  const home = temporaryHome();
  // Nothing dials the proxy, since no sandbox is made.
  const flags = ["--pool", "0", "--port", "0", "--proxy", `http://me:${PASSWORD}@proxy.test:3128`];

  for (const args of [["start", ...flags], ["start"]]) {
    const { status, stderr } = await glovebox(home, args);
    expect(status).toBe(0);
    const { pid } = readConnection(home, 0)!;
    const visible = [`/proc/${pid}/cmdline`, `/proc/${pid}/environ`, home.log].map((path) =>
      readFileSync(path),
    );
    expect([stderr, ...visible].join()).not.toContain(PASSWORD);
    await glovebox(home, ["stop"]);
  }
  expect(statSync(join(home.store, "last-options.json")).mode & 0o077).toBe(0);
});

test.for([
  [`--proxy=ftp://me:${PASSWORD}@proxy.test`, "socks5://"],
  [`--proxy=http://me:${PASSWORD}/x@proxy.test`, "percent-encoded"],
  [`--proxy=me:${PASSWORD}@proxy.test:3128`, "http://HOST:PORT"],
  [`--prxy=http://me:${PASSWORD}@proxy.test`, "unknown option"],
  [`--proxy-except=http://me:${PASSWORD}@proxy.test`, "it is a URL"],
  [`--mirror=npm=https://me:${PASSWORD}@npm.test/`, "every sandbox could read"],
  [`--mirror=pip=https://pip.test/simple?token=${PASSWORD}`, "every sandbox could read"],
  ["--mirror=https://npm.test/", "KIND=URL"],
  ["--mirror=npm=npm.test", "https://"],
  ["--mirror=npm=http://localhost:4873", "the sandbox itself"],
  ["--allow-private=db.test", '"db.test" is a name'],
  ["--allow-private=10.0.0.0/33", '"10.0.0.0/33" is malformed'],
  ["--dns=ns.test", "10.0.0.2:5353"],
  ["--domain=*.previews.test", "no wildcard"],
  ["--trust-proxy=10.0.0.1:80", "has a port"],
  ["--host=", "empty"],
  ["--host=0.0.0.0:4280", "no port"],
  ["--tls-port=70000", "65535"],
  ["--tls-port=8443", "without --tls-cert"],
  ["--proxy-dns", "without --proxy"],
  ["--config=/no/such.toml", "no such config file"],
] as const)("%s is refused", async ([flag, mention]) => {
  const { status, stderr } = await glovebox(temporaryHome(), ["start", flag]);

  expect({ status, stderr }).toEqual({ status: 125, stderr: expect.stringContaining(mention) });
  expect(stderr).not.toContain(PASSWORD);
});

test("--no-proxy-dns overrides the file", async () => {
  const home = temporaryHome();
  configure(home, `${QUIET}proxy-dns = true`);

  expect((await glovebox(home, ["start"])).stderr).toContain("without --proxy");
  expect((await glovebox(home, ["start", "--no-proxy-dns"])).status).toBe(0);
});

test.for([
  ["pol = 2", /"pol" is not a setting.* pool,/],
  ["[server]\npool = 2", /"server".*under no \[section\]/],
  ['pool = "2"', /"pool" must be a number.*pool = 8/],
  ["pool = 1.5", /"pool": Expected a whole number/],
  ['proxy-dns = "yes"', /"proxy-dns" must be true or false/],
  ["dns = [53]", /"dns" must be a string or a list of strings/],
  ['allow-private = ["10.0.0.0/8", "10.0.0/8"]', /"allow-private": The rule "10.0.0\/8"/],
  ['allow-private = "10.0.0.0/8"\nallow_private = "fd00::/8"', /"allow-private" is set twice/],
  ['[mirror]\ncargo = "https://cargo.test/"', /"mirror".*apt, apt-security, npm, pip/],
] as const)("the file %j is refused", ([content, message]) => {
  const home = locateHome(temporaryFolder({}));
  const path = configure(home, content);

  for (const mention of [GloveboxError, path, message])
    expect(() => readConfigFile(home, undefined)).toThrow(mention);
});

test("a mistake in the file stops the start, and its line is not quoted", async () => {
  const stderr = await refusalOf(`pool = 2\nproxy = http://me:${PASSWORD}@proxy.test`);

  expect(stderr).toMatch(/line 2.*in straight quotes/);
  expect(stderr).not.toContain(PASSWORD);
});

test("a file that is too large, in UTF-16, open to others or someone else's is refused", async () => {
  expect(await refusalOf("#".repeat(256 * 1024 + 1))).toContain("256 KiB");
  expect(await refusalOf(Buffer.from(`\uFEFF${QUIET}`, "utf16le"))).toContain("Save it as UTF-8");
  expect(await refusalOf(QUIET, (path) => chmodSync(path, 0o620))).toContain("chmod go-w");
  expect(await refusalOf(QUIET, (path) => chownSync(path, 4321, 0))).toContain("another user");
});

test("a password in a file that all can read draws a warning", async () => {
  const home = temporaryHome();
  chmodSync(configure(home, `${QUIET}proxy = "http://me:${PASSWORD}@proxy.test:3128"`), 0o644);

  expect(await glovebox(home, ["start"])).toMatchObject({
    status: 0,
    stderr: expect.stringContaining("chmod o-r"),
  });
});

test.for([
  'allow-private = ["10.0.0.0/8"]\nmirror = ["host", "apt-security=http://apt.test/s"]',
  '\uFEFFallow_private = "10.0.0.0/8"\r\nMirror = ["HOST", "APT_SECURITY = http://apt.test/s"]\r\n',
  "allowPrivate = ' 10.0.0.0/8 '\n[mirror]\nhost = true\naptSecurity = 'http://apt.test/s'",
  'ALLOW-PRIVATE = "10.0.0.0/8"\nmirror = { Host = true, apt-security = "http://apt.test/s" }',
])("%j means what the usual spelling does", (content) => {
  const home = locateHome(temporaryFolder({ "config.toml": content }));

  expect(readConfigFile(home, undefined)).toEqual({
    allowPrivate: ["10.0.0.0/8"],
    mirror: ["host", "apt-security=http://apt.test/s"],
  });
});
