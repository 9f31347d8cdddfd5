/** `--blob-store`, and where its keys come from. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { settle } from "../../src/cli/settings/startup.ts";
import type { Flags } from "../../src/cli/settings/table.ts";
import { checkFlags } from "../../src/cli/settings/values.ts";
import { locateHome } from "../../src/home.ts";
import { temporaryFolder } from "../images/folders.ts";
import { failureOf } from "../support/shell.ts";

const KEYS = { accessKeyId: "CANARYID", secretAccessKey: "canary/secret+=" };
const VARIABLES = { AWS_ACCESS_KEY_ID: KEYS.accessKeyId, AWS_SECRET_ACCESS_KEY: KEYS.secretAccessKey };
const AWS_FILE = `[default]\r\naws_access_key_id = ${KEYS.accessKeyId}\r\naws_secret_access_key=${KEYS.secretAccessKey}\r\n`;
const NOBODY = 65_534;

beforeEach(() => {
  for (const name of [...Object.keys(VARIABLES), "AWS_SESSION_TOKEN", "GLOVEBOX_CALLER_PID"])
    vi.stubEnv(name, undefined);
});

async function storeFor(flags: Flags, files: Record<string, string> = {}, mode = 0o600) {
  const folder = temporaryFolder(files);
  for (const name of Object.keys(files)) chmodSync(join(folder, name), mode);
  const startup = await settle(locateHome(folder), checkFlags(flags));
  expect(JSON.stringify(startup.flags)).not.toMatch(/canary/i);
  return startup.options.blobStore;
}

const NAMING_KEYS = { "config.toml": 'blob-store = "s3://data"\nblob-store-credentials = "keys"' };

test("the store is a folder, or a bucket whose keys are in a file, the config file or variables", async () => {
  const folder = temporaryFolder();
  expect(await storeFor({ blobStore: folder })).toBe(folder);

  expect(await storeFor({}, { ...NAMING_KEYS, keys: AWS_FILE })).toEqual({
    ...KEYS,
    name: "data",
    prefix: "",
    region: "us-east-1",
  });

  const table = `[blob-store-credentials]\naccess-key-id = "${KEYS.accessKeyId}"\nsecret-access-key = '${KEYS.secretAccessKey}' # new\nsession-token = "t"`;
  expect(await storeFor({ blobStore: "s3://data" }, { "config.toml": table })).toMatchObject({
    ...KEYS,
    sessionToken: "t",
  });

  for (const [name, value] of Object.entries(VARIABLES)) vi.stubEnv(name, value);
  expect(await storeFor({ blobStore: "s3://data/a/b?region=auto&endpoint=https://s3.test:9000/" })).toEqual({
    ...KEYS,
    name: "data",
    prefix: "a/b/",
    region: "auto",
    endpoint: "https://s3.test:9000",
  });
});

test("under sudo the variables are those of the launcher, if it is that user's", async () => {
  const launcher = spawn("/bin/sh", ["-c", "echo; read line"], {
    env: VARIABLES,
    uid: NOBODY,
    gid: NOBODY,
    cwd: "/",
  });
  onTestFinished(() => void launcher.kill());
  await once(launcher.stdout, "data");
  vi.stubEnv("GLOVEBOX_CALLER_PID", String(launcher.pid));

  vi.stubEnv("SUDO_UID", String(NOBODY));
  expect(await storeFor({ blobStore: "s3://data" })).toMatchObject(KEYS);

  vi.stubEnv("SUDO_UID", String(NOBODY - 1));
  await expect(storeFor({ blobStore: "s3://data" })).rejects.toThrow(/no keys/);
});

test("what is wrong is named, and no key is quoted", async () => {
  const cases: [Parameters<typeof storeFor>, RegExp][] = [
    [[{ blobStore: "/no/such/folder" }], /no folder at/],
    [[{ blobStore: "s3://id:canary@data" }], /Keys go in the file/],
    [[{ blobStore: "s3://data?secret=canary" }], /Keys go in the file/],
    [[{ blobStore: "https://data.s3.test" }], /Expected a folder, or s3:/],
    [[{ blobStore: "s3://data/../x" }], /prefix/],
    [[{ blobStore: "s3://data?endpoint=s3.test" }], /An endpoint is/],
    [[{ blobStore: "s3://data?endpoint=" }], /An endpoint is/],
    [[{ blobStore: "s3://data" }], /no keys for it/],
    [[{}, { ...NAMING_KEYS, keys: AWS_FILE }, 0o640], /chmod 600/],
    [[{}, { ...NAMING_KEYS, keys: AWS_FILE + AWS_FILE }], /several sets/],
    [[{}, { ...NAMING_KEYS, keys: "canary:canary" }], /needs the lines/],
    [[{ blobStore: "/var" }, { ...NAMING_KEYS, keys: AWS_FILE }], /does nothing for a folder/],
  ];
  for (const [args, expected] of cases) {
    const { message } = await failureOf(storeFor(...args));
    expect(message).toMatch(expected);
    expect(message).not.toMatch(/canary/i);
  }
});
