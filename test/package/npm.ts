/** Packs this checkout and installs it elsewhere, with the real npm. */
import { spawn } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { manifestOf } from "../../scripts/dependencies.js";
import { packagesOfTheBuild } from "../../scripts/notices.js";
import { CHECKOUT, finished } from "../cli/launcher.ts";
import { IS_LONG_RUN } from "../support/seeds.ts";
import { lockedRegistry } from "./registry.ts";

const INSTALL = ["npm", "install", "--prefer-offline", "--no-audit", "--no-fund"];
export const OTHER_CPU = process.arch === "x64" ? "arm64" : "x64";

/** `npm test` passes its own settings on, and a user's shell has none of them. */
const SHELL = Object.fromEntries(
  Object.entries(process.env).filter(
    ([name]) => !/^npm_(?!config_(registry|cache|cafile|userconfig)$)/.test(name),
  ),
);

export function attempt([program, ...args]: string[], { cwd = "/", env = {} } = {}) {
  const child = spawn(program!, args, { cwd, env: { ...SHELL, ...env } });
  child.stdin.end();
  return finished(child);
}

export async function run(argv: string[], options = {}): Promise<string> {
  const { status, stdout, stderr } = await attempt(argv, options);
  if (status !== 0)
    throw new Error(`${argv.join(" ")} failed with ${status}:\n${stdout}${stderr.slice(-4000)}`);
  return stdout;
}

export async function pack(folder: string): Promise<string> {
  mkdirSync(folder);
  await run(["npm", "pack", "--pack-destination", folder], { cwd: CHECKOUT });
  return join(folder, readdirSync(folder)[0]!);
}

/** Makes a repository of the working tree, so that work that is not committed is tested too. Gives its URL. */
export async function publishToGit(folder: string): Promise<string> {
  const listing = await run(
    ["git", "-c", "safe.directory=*", "ls-files", "-z", "--cached", "--others", "--exclude-standard"],
    { cwd: CHECKOUT },
  );
  for (const path of listing.split("\0").filter((each) => each && existsSync(join(CHECKOUT, each))))
    cpSync(join(CHECKOUT, path), join(folder, path));
  if (!IS_LONG_RUN) await dropTestPackages(folder);
  const commit =
    "git init -q && git add -A && git -c user.name=test -c user.email= commit -qm test --no-verify --no-gpg-sign";
  await run(["sh", "-c", commit], { cwd: folder });
  return `git+file://${folder}`;
}

/** Unpacking them would be most of an install's work. */
async function dropTestPackages(folder: string): Promise<void> {
  const manifest = manifestOf(folder);
  manifest.devDependencies = Object.fromEntries(
    packagesOfTheBuild(folder).map((name) => [name, manifest.devDependencies[name]]),
  );
  writeFileSync(join(folder, "package.json"), JSON.stringify(manifest));
  await run([...INSTALL, "--package-lock-only", "--ignore-scripts"], {
    cwd: folder,
    env: await lockedRegistry(),
  });
}

/** A PATH on which the compiler for the other CPU does not work. */
export function withoutCrossCompiler(folder: string): { PATH: string } {
  mkdirSync(folder, { recursive: true });
  const name = `${OTHER_CPU === "arm64" ? "aarch64" : "x86_64"}-linux-gnu-gcc`;
  writeFileSync(join(folder, name), "#!/bin/sh\nexit 127\n", { mode: 0o755 });
  return { PATH: `${folder}:${process.env.PATH}` };
}

export interface Installed {
  command: string;
  folder: string;
  /** Where a program can import it. */
  user: string;
}

export async function installGlobally(
  source: string,
  prefix: string,
  { env = {}, umask = "022" } = {},
): Promise<Installed> {
  await run(
    ["sh", "-c", `umask ${umask} && exec "$@"`, "sh", ...INSTALL, "--global", "--prefix", prefix, source],
    { env: { ...(await lockedRegistry()), ...env } },
  );
  const user = join(prefix, "lib");
  return { command: join(prefix, "bin/glovebox"), folder: join(user, "node_modules/glovebox"), user };
}

/** `e2b` is the version that the project has already, if any. */
export async function installInProject(
  source: string,
  user: string,
  { e2b = undefined as string | undefined, isLocked = true } = {},
): Promise<Installed> {
  mkdirSync(user);
  writeFileSync(join(user, "package.json"), JSON.stringify({ dependencies: { e2b } }));
  await run([...INSTALL, source], { cwd: user, env: isLocked ? await lockedRegistry() : {} });
  return {
    command: join(user, "node_modules/.bin/glovebox"),
    folder: join(user, "node_modules/glovebox"),
    user,
  };
}
