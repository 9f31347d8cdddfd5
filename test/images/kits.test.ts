import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { findHostRunsc } from "../../src/images/gvisor-kit.ts";
import { fetchKits } from "../../src/images/kit-fetch.ts";
import { findKit, type KitName } from "../../src/images/kits.ts";
import { TEST_IMAGES } from "../support/server.ts";
import { temporaryFolder } from "./folders.ts";
import { type KitMirror, useKitMirror } from "./kit-mirror.ts";

const runscOf = (version: string) => temporaryFolder({ runsc: `#!/bin/sh\necho runsc version ${version}` });

/** On a host whose own runsc is too old. */
async function fetchFrom({ base }: KitMirror, images: string, names: KitName[], refresh = false) {
  vi.stubEnv("PATH", `${runscOf("0.0~20221219.0")}:${process.env.PATH}`);
  return fetchKits(images, names, base, { report: () => {}, refresh });
}

test("a kit is fetched once, and a refresh puts a newer one beside it", async () => {
  const [mirror, images, elsewhere] = [useKitMirror(), temporaryFolder(), temporaryFolder()];
  mirror.offerRunsc("1");

  expect(await fetchFrom(mirror, images, ["microvm", "gvisor"])).toEqual([
    { name: "microvm", outcome: "unobtainable", reason: expect.stringContaining("has no qemu-system-x86") },
    { name: "gvisor", outcome: "fetched" },
  ]);
  expect(await fetchFrom(mirror, images, ["gvisor"], true)).toEqual([{ name: "gvisor", outcome: "current" }]);
  await fetchFrom(mirror, elsewhere, ["gvisor"]);
  const first = findKit(images, "gvisor")!;
  expect(findKit(elsewhere, "gvisor")).toMatchObject({ id: first.id, versions: { runsc: "1" } });

  mirror.offerRunsc("2");
  expect(await fetchFrom(mirror, images, ["gvisor"])).toEqual([]);
  await fetchFrom(mirror, images, ["gvisor"], true);

  const said = [first, findKit(images, "gvisor")!].map(({ folder }) => execFileSync(join(folder, "runsc")));
  expect(said.join("")).toBe("runsc version 1\nrunsc version 2\n");
});

test("a package that is not the one that was signed gives no kit", async () => {
  const [mirror, images] = [useKitMirror(), temporaryFolder()];
  const file = mirror.offerRunsc("1");
  writeFileSync(file, readFileSync(file, "latin1").replace("echo runsc", "echo other"), "latin1");

  await expect(fetchFrom(mirror, images, ["gvisor"])).rejects.toThrow(/Hash Sum mismatch/);
  expect(readdirSync(join(images, "kits"))).toEqual(["lock"]);
});

test("the host's runsc takes the kit's place only if it is new enough", async () => {
  const versions = ["0.0~20240729.0", "release-20250106.0", "0.0~20221219.0", "VERSION_MISSING"];
  const found = await Promise.all(versions.map((version) => findHostRunsc(runscOf(version))));
  expect(found.map((runsc) => runsc?.version)).toEqual([versions[0], versions[1], undefined, undefined]);

  const { base } = useKitMirror();
  vi.stubEnv("PATH", `${runscOf(versions[0]!)}:${process.env.PATH}`);
  expect(await fetchKits(temporaryFolder(), ["gvisor"], base, { report: () => {} })).toEqual([]);
});

test("the microvm kit's programs run for any user, in a root that gives no privilege", ({ skip }) => {
  const kit = findKit(TEST_IMAGES, "microvm");
  if (!kit) return skip("set-up fetched no microvm kit on this host");
  const root = join(kit.folder, "root");

  for (const program of ["/usr/bin/qemu-system-x86_64", "/usr/libexec/virtiofsd", "/usr/bin/mkfs.erofs"]) {
    const said = execFileSync("chroot", ["--userspec=65534:65534", root, program, "--version"]);
    expect(String(said)).toMatch(/\d+\.\d+/);
  }
  const unfit = [root, "!", "-type", "l", "(", "-perm", "/6022", "-o", "!", "-perm", "-004", ")"];
  expect(String(execFileSync("find", unfit))).toBe("");
  expect(readFileSync(join(kit.folder, "vmlinux")).toString("latin1", 0, 4)).toBe("\x7FELF");
  expect(readdirSync(join(kit.folder, "modules")).join()).toMatch(/libcrc32c\.ko,\d\d-erofs\.ko/);
});
