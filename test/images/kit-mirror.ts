/** A Debian mirror in a folder, signed with a key of its own, whose one package is a stand-in for runsc. */
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished, vi } from "vitest";
import { readRecipe, type Recipe } from "../../src/images/recipe.ts";
import { CHECKOUT } from "../support/server.ts";
import { temporaryFolder } from "./folders.ts";

const sha256 = (data: Buffer | string) => createHash("sha256").update(data).digest("hex");

export interface KitMirror {
  /** A `base` that trusts it. */
  base: Recipe;
  /** Resolves with the package's file. */
  offerRunsc(version: string): string;
}

/** It is this process's only mirror until the test ends. */
export function useKitMirror(): KitMirror {
  const folder = temporaryFolder({ "package/usr/bin/runsc": "", "package/DEBIAN/control": "" });
  const run = (program: string, ...args: string[]) =>
    execFileSync(program, args, {
      cwd: folder,
      env: { ...process.env, GNUPGHOME: folder },
      encoding: "utf8",
      stdio: "pipe",
    });
  onTestFinished(() => void run("gpgconf", "--kill", "gpg-agent"));
  run("gpg", "--batch", "--passphrase", "", "--quick-generate-key", "mirror", "ed25519", "sign", "never");
  writeFileSync(join(folder, "debian-keys.asc"), run("gpg", "--armor", "--export"));
  vi.stubEnv("GLOVEBOX_DEBIAN_MIRROR", `file://${folder}`);

  const base = { ...readRecipe(join(CHECKOUT, "templates/base")), folder };
  const architecture = run("dpkg", "--print-architecture").trim();
  const [suite, index] = [join(folder, "dists", base.suite), `main/binary-${architecture}`];
  mkdirSync(join(suite, index), { recursive: true });

  function offerRunsc(version: string): string {
    const control = `Package: runsc\nVersion: ${version}\nArchitecture: ${architecture}\n`;
    writeFileSync(join(folder, "package/DEBIAN/control"), control);
    writeFileSync(join(folder, "package/usr/bin/runsc"), `#!/bin/sh\necho runsc version ${version}\n`);
    run("chmod", "-R", "755", "package");
    run("dpkg-deb", "-Znone", "--build", "package", "runsc.deb");
    const file = readFileSync(join(folder, "runsc.deb"));
    const packages = `${control}Filename: runsc.deb\nSize: ${file.length}\nSHA256: ${sha256(file)}\n`;
    writeFileSync(join(suite, index, "Packages"), packages);
    const release = [
      `Codename: ${base.suite}`,
      `Date: ${new Date().toUTCString()}`,
      `Architectures: ${architecture}`,
      "Components: main",
      `SHA256:\n ${sha256(packages)} ${packages.length} ${index}/Packages\n`,
    ];
    writeFileSync(join(suite, "Release"), release.join("\n"));
    run("gpg", "--yes", "--clearsign", "--output", join(suite, "InRelease"), join(suite, "Release"));
    return join(folder, "runsc.deb");
  }

  return { base, offerRunsc };
}
