/**
 * A host for builds that cost next to nothing. In a mount namespace of its own, a program sees other recipes, an empty
 * host-wide cache, and an apt that makes one file for each package.
 */
import { spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { CHECKOUT, CLI, TestServer } from "../support/server.ts";
import { buildTinyTemplate } from "./tiny-template.ts";

export const MIRROR = { host: "mirror.invalid", password: "s3cret" };

const MIRROR_VARIABLE = { GLOVEBOX_DEBIAN_MIRROR: `http://me:${MIRROR.password}@${MIRROR.host}/debian` };

const NEEDED_BY_BUILDS = {
  programs: ["sh", "env", "find", "mkdir", "rm", "tar"].map((name) => `/bin/${name}`),
  folders: [
    "dev",
    "etc/dpkg/dpkg.cfg.d",
    "proc",
    "run",
    "usr/sbin",
    "var/cache/apt/archives",
    "var/log",
    "old/inner",
  ],
};

/** It runs beside the build's `root`. The package `slow` waits to be let through, there is no `missing`, and a file `offline` fails it. */
const aptIn = (folder: string) => `#!/bin/sh
[ ! -e ${folder}/offline ] || exit 100
[ "$1" = install ] || exit 0
shift 3
echo "$@" $(cat root/etc/dpkg/dpkg.cfg.d/* 2> /dev/null) >> ${folder}/installs
echo "0 upgraded, $# newly installed"
for name; do
  if [ $name = missing ]; then echo "E: Failed to fetch ${MIRROR_VARIABLE.GLOVEBOX_DEBIAN_MIRROR}/$name"; exit 100; fi
  if [ $name = slow ]; then flock ${folder}/busy sh -c 'until [ -e ${folder}/through ]; do sleep 0.2; done'; fi
  echo $name > root/$name
  printf 'Unpacking %s\\nSetting up %s\\n' $name $name
done`;

export class BuildHost {
  readonly folder = mkdtempSync("/var/tmp/glovebox-host-");
  readonly #servers: TestServer[] = [];

  static async create(): Promise<BuildHost> {
    const host = new BuildHost();
    for (const name of ["base", "toolbox"])
      cpSync(join(CHECKOUT, "templates", name), host.path("recipes", name), { recursive: true });
    mkdirSync(host.path("cache"));
    mkdirSync("/var/cache/glovebox", { recursive: true });
    writeFileSync(host.path("apt-get"), aptIn(host.folder), { mode: 0o755 });
    writeFileSync(host.path("installs"), "");
    await buildTinyTemplate(host.path("only-base"), NEEDED_BY_BUILDS);
    return host;
  }

  path(...parts: string[]): string {
    return join(this.folder, ...parts);
  }

  /** Files that start with `#!` are executable. Their modes are those of a checkout under a strict umask. */
  writeRecipe(name: string, description: object, files: Record<string, string> = {}): void {
    const all = { "template.json": JSON.stringify({ on: "base", ...description }), ...files };
    for (const [file, text] of Object.entries(all)) {
      const path = this.path("recipes", name, file);
      mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
      writeFileSync(path, text, { mode: text.startsWith("#!") ? 0o700 : 0o600 });
    }
  }

  /** The packages of each run of apt so far, and dpkg's options. */
  installs(): string[] {
    return readFileSync(this.path("installs"), "utf8").split("\n").slice(0, -1);
  }

  isInstallingSlowPackage(): boolean {
    return spawnSync("flock", ["--nonblock", this.path("busy"), "true"]).status !== 0;
  }

  letSlowPackageThrough(): void {
    writeFileSync(this.path("through"), "");
  }

  /** A folder of images. At first it has only `base`, which is the same in all. */
  images(name: string): string {
    const folder = this.path(name, "images");
    if (existsSync(folder)) return folder;
    cpSync(this.path("only-base"), folder, {
      recursive: true,
      filter: (path) => !path.endsWith("/unpacked"),
    });
    mkdirSync(join(folder, "unpacked"));
    spawnSync("cp", ["-alT", this.path("only-base/unpacked"), join(folder, "unpacked")]);
    return folder;
  }

  async startServer(name: string): Promise<TestServer> {
    const relink = ["sh", "-c", 'ln -sfn "$0" "$GLOVEBOX_HOME/images" && exec "$@"', this.images(name)];
    const server = await TestServer.start({
      pool: 0,
      wrapper: [...this.#wrapper, ...relink],
      env: MIRROR_VARIABLE,
    });
    this.#servers.push(server);
    return server;
  }

  setUp(name: string, ...templates: string[]) {
    const [program, ...args] = [...this.#wrapper, process.execPath, CLI, "setup", "--no-kits", ...templates];
    const env = { ...process.env, ...MIRROR_VARIABLE, GLOVEBOX_HOME: dirname(this.images(name)) };
    return spawnSync(program!, args, { env, encoding: "utf8" });
  }

  async dispose(): Promise<void> {
    await Promise.all(this.#servers.map((server) => server.dispose()));
    rmSync(this.folder, { recursive: true });
  }

  get #wrapper(): string[] {
    const covers = {
      recipes: join(CHECKOUT, "templates"),
      cache: "/var/cache/glovebox",
      "apt-get": "/usr/bin/apt-get",
    };
    const mounts = Object.entries(covers).map(
      ([name, target]) => `mount --bind ${this.path(name)} '${target}'`,
    );
    return ["unshare", "--mount", "sh", "-ec", `${mounts.join("\n")}\nexec "$@"`, "sh"];
  }
}
