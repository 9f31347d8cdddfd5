/** The files of package registries. Each package's program prints `hello from` and its registry's kind. */
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import type { Handler } from "../harness/pages.ts";

/** By path. */
export type Files = Record<string, string | Buffer>;

export function hash(algorithm: string, data: string | Buffer, encoding: "hex" | "base64" = "hex"): string {
  return createHash(algorithm).update(data).digest(encoding);
}

/** Runs a script that turns a folder of these files into the file `../packed`. */
function pack(files: Files, script: string): Buffer {
  const folder = mkdtempSync(join(tmpdir(), "glovebox-package-"));
  try {
    for (const [name, content] of Object.entries(files)) {
      const path = join(folder, "files", name);
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, content, { mode: 0o755 });
    }
    execFileSync("sh", ["-ec", script], { cwd: join(folder, "files"), stdio: "pipe" });
    return readFileSync(join(folder, "packed"));
  } finally {
    rmSync(folder, { recursive: true });
  }
}

export function serveFiles(files: Files): Handler {
  return (request, response) => {
    const path = new URL(request.url!, "http://mock").pathname;
    const content = files[path];
    if (content === undefined) return response.writeHead(404).end();
    const type = path.endsWith("/") ? "text/html" : "application/octet-stream";
    return response
      .writeHead(200, { "Content-Type": type, "Content-Length": Buffer.byteLength(content) })
      .end(content);
  };
}

/** Version 1.0.0 of a package, for the registry at `url`. */
export function npmPackage(url: string, name: string, extras: Files = {}): Files {
  const manifest = { name, version: "1.0.0", bin: { [name]: "cli.js" } };
  const cli = "#!/usr/bin/env node\nconsole.log('hello from npm')";
  const contents = { "package.json": JSON.stringify(manifest), "cli.js": cli, ...extras };
  const tarball = pack(contents, "tar --transform s,^,package/, -czf ../packed *");
  const home = new URL(`${url}/${name}`);
  const file = `/-/${name}-1.0.0.tgz`;
  const dist = { tarball: home.href + file, integrity: `sha512-${hash("sha512", tarball, "base64")}` };
  const listing = { name, "dist-tags": { latest: "1.0.0" }, versions: { "1.0.0": { ...manifest, dist } } };
  return { [home.pathname]: JSON.stringify(listing), [home.pathname + file]: tarball };
}

/** The package `greet`, in an index at `prefix`. */
export function pipIndex(prefix: string): Files {
  const name = "greet-1.0-py3-none-any.whl";
  const contents = {
    "greet.py": "def main(): print('hello from pip')",
    "greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
    "greet-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "greet-1.0.dist-info/entry_points.txt": "[console_scripts]\ngreet-pip = greet:main\n",
    "greet-1.0.dist-info/RECORD": "",
  };
  const wheel = pack(
    contents,
    "git init -q; git add .; git archive --format=zip -o ../packed $(git write-tree)",
  );
  return {
    [`${prefix}/greet/`]: `<!DOCTYPE html><a href="${name}#sha256=${hash("sha256", wheel)}">${name}</a>`,
    [`${prefix}/greet/${name}`]: wheel,
  };
}

/** The package `greet`, in each suite of an unsigned archive at `prefix`. */
export function aptArchive(prefix: string, suites: string[]): Files {
  const control =
    "Package: greet\nVersion: 1.0\nArchitecture: all\nMaintainer: A <a@a.test>\nDescription: greets\n";
  const contents = { "DEBIAN/control": control, "usr/bin/greet-apt": "#!/bin/sh\necho hello from apt" };
  const deb = pack(contents, "chmod -R 755 .; dpkg-deb --root-owner-group -Zgzip --build . ../packed");
  const index = `${control}Filename: pool/greet.deb\nSize: ${deb.length}\nSHA256: ${hash("sha256", deb)}\n`;
  const indexPath = `main/binary-${process.arch === "x64" ? "amd64" : process.arch}/Packages`;
  const files: Files = { [`${prefix}/pool/greet.deb`]: deb };
  for (const suite of suites) {
    files[`${prefix}/dists/${suite}/${indexPath}`] = index;
    files[`${prefix}/dists/${suite}/Release`] =
      `Codename: ${suite}\nDate: ${new Date(0).toUTCString()}\nComponents: main\n` +
      `SHA256:\n ${hash("sha256", index)} ${index.length} ${indexPath}\n`;
  }
  return files;
}

/** The base template's own sources, with the one change that a mock archive needs: it has no signature. */
export const APT_INSTALL =
  "sudo apt-get update --allow-insecure-repositories --error-on=any >&2 && sudo apt-get install -y --allow-unauthenticated greet >&2";
