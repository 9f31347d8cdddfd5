/** Installations whose `base` is three small layers, with enough in them to build templates on. */
import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { Sandbox, type SandboxOpts, Template, type TemplateClass } from "e2b";
import { withFolderLock } from "../../src/images/files.ts";
import type { Start } from "../../src/images/image.ts";
import { packLayer, unpackLayer } from "../../src/images/layers.ts";
import { type Layer, readManifest, writeManifest } from "../../src/images/manifest.ts";
import { TEST_IMAGES, TestServer } from "../support/server.ts";

const LAYERS = [
  `mkdir -p bin usr/bin etc home/user root tmp var/log; chown 1000:1000 home/user; chmod 1777 tmp
   cp "$REAL/usr/bin/busybox" "$REAL/usr/bin/bash-static" usr/bin; ln -s /usr/bin/bash-static bin/bash
   for name in cat echo id ls rm sh sleep touch; do ln -s /usr/bin/busybox bin/$name; done
   printf 'root:x:0:0::/root:/bin/bash\\nuser:x:1000:1000::/home/user:/bin/bash\\n' >etc/passwd
   printf 'root:x:0:\\nuser:x:1000:\\n' >etc/group; touch etc/hidden etc/doomed`,
  "mkdir etc; mknod etc/hidden c 0 0",
  'printf %s "$MARK" >build',
];

export interface Base {
  /** What its `/build` holds. No two builds have the same. */
  mark: string;
  /** Of the layer with that file. */
  digest: string;
}

/** Makes a new build the folder's `base`. */
export function buildSmallBase(images: string, start?: Start): Promise<Base> {
  const unpacked = join(TEST_IMAGES, "unpacked");
  const real = readdirSync(unpacked).find((name) => existsSync(join(unpacked, name, "usr/bin/bash-static")))!;
  const env = { PATH: process.env.PATH, REAL: join(unpacked, real), MARK: randomUUID() };
  return withFolderLock(images, async (scratch) => {
    const layers: Layer[] = [];
    for (const [index, script] of LAYERS.entries()) {
      const cwd = join(scratch, `tree${index}`);
      mkdirSync(cwd);
      execFileSync("sh", ["-ec", script], { cwd, env });
      layers.push(await packLayer(images, scratch, cwd));
      await unpackLayer(images, scratch, layers.at(-1)!);
    }
    // With the real recipe's hash, no server takes it for out of date.
    const { config, ...rest } = (await readManifest(TEST_IMAGES, "base"))!;
    await writeManifest(images, scratch, "base", { ...rest, layers, config: { ...config, start } });
    return { mark: env.MARK, digest: layers.at(-1)!.digest };
  });
}

export interface Installation {
  server: TestServer;
  images: string;
  base: Base;
  dispose(): Promise<void>;
}

/** A server with no pool, whose images no other server shares. */
export async function startInstallation(flags: string[] = [], start?: Start): Promise<Installation> {
  const images = mkdtempSync("/var/tmp/glovebox-images-");
  const remove = () => rmSync(images, { recursive: true });
  try {
    const base = await buildSmallBase(images, start);
    const relink = 'ln -sfn "$0" "$GLOVEBOX_HOME/images" && exec "$@"';
    const server = await TestServer.start({ pool: 0, flags, wrapper: ["sh", "-c", relink, images] });
    return { server, images, base, dispose: () => server.dispose().finally(remove) };
  } catch (error) {
    remove();
    throw error;
  }
}

/** Resolves to the build's id. */
export async function build(server: TestServer, name: string, template: TemplateClass, options = {}) {
  return (await Template.build(template, name, { ...server.sdk, ...options })).buildId;
}

/** What a command prints in a new sandbox. */
export async function outputOf(sdk: SandboxOpts, template: string, command: string): Promise<string> {
  const sandbox = await Sandbox.create(template, sdk);
  return (await sandbox.commands.run(command).finally(() => sandbox.kill())).stdout;
}
