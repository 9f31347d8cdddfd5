/** Picks the mirrors for a build, by asking each candidate for a release that Debian signed. */
import { copyFile, mkdir, mkdtemp, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { GloveboxError, messageOf } from "../errors.ts";
import { runProgram, withoutPasswords } from "../program.ts";
import { buildEnvironment, listMirrors } from "./host-apt.ts";
import type { Recipe } from "./recipe.ts";

/** Resolves with the text of a sources.list. It can hold secrets. */
export async function chooseSources(
  recipe: Recipe,
  aptOptions: string,
  scratch: string,
  env: NodeJS.ProcessEnv,
  signal?: AbortSignal,
): Promise<string> {
  // The recipe carries Debian's keys, because an older Ubuntu's debian-archive-keyring predates them.
  const keys = join(scratch, "debian-keys.asc");
  await copyFile(join(recipe.folder, "debian-keys.asc"), keys);
  const failures: string[] = [];

  async function firstSigned(
    mirrors: string[],
    suite: string,
  ): Promise<{ mirror: string; line: string } | undefined> {
    for (const mirror of mirrors) {
      const line = `deb [signed-by="${keys}"] ${mirror} ${suite} main\n`;
      try {
        await fetchRelease(line, aptOptions, scratch, env, signal);
        return { mirror, line };
      } catch (error) {
        signal?.throwIfAborted();
        failures.push(`${withoutPasswords(mirror)}:\n${messageOf(error)}`);
      }
    }
    return undefined;
  }

  const candidates = await listMirrors(env);
  const main = await firstSigned(candidates.main, recipe.suite);
  if (!main) {
    throw new GloveboxError(
      "misconfigured",
      `No mirror gave a signed copy of Debian ${recipe.suite}. Set GLOVEBOX_DEBIAN_MIRROR to the URL of one that this machine can reach, or set http_proxy.\n${failures.join("\n")}`,
    );
  }
  const securityMirrors = new Set([...candidates.security, `${main.mirror}-security`]);
  const security = await firstSigned([...securityMirrors], `${recipe.suite}-security`);
  return main.line + (security?.line ?? "");
}

async function fetchRelease(
  source: string,
  aptOptions: string,
  scratch: string,
  env: NodeJS.ProcessEnv,
  signal: AbortSignal | undefined,
): Promise<void> {
  const releaseOnly =
    'Acquire::IndexTargets::deb::Packages::DefaultEnabled "false";\nAcquire::Retries "1";\n';
  const config = await configureApt(source, aptOptions + releaseOnly, scratch);
  await runProgram(["apt-get", "update", "-qq", "--error-on=any"], {
    env: { ...buildEnvironment(env), APT_CONFIG: config },
    signal,
  });
}

/** Resolves with an APT_CONFIG under which the host's apt keeps its state in `scratch`, and knows only these sources. */
export async function configureApt(sources: string, aptOptions: string, scratch: string): Promise<string> {
  const root = await mkdtemp(join(scratch, "apt-"));
  for (const folder of ["etc/apt/apt.conf.d", "var/lib/apt/lists/partial", "var/cache/apt"]) {
    await mkdir(join(root, folder), { recursive: true });
  }
  await writeFile(join(root, "etc/apt/sources.list"), sources);
  const config = join(root, "apt.conf");
  await writeFile(config, `Dir "${root}";\n${aptOptions}Acquire::Languages "none";\n`);
  return config;
}
