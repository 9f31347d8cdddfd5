/** Which of the host's apt sources mirror the Debian release that sandboxes run. Their own apt checks its signature. */
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { listMirrors } from "../../images/host-apt.ts";
import { BASE_RECIPE, readRecipe } from "../../images/recipe.ts";
import { runProgram, withoutPasswords } from "../../program.ts";
import { note } from "../terminal.ts";

const PUBLIC = /^https?:\/\/(deb|security)\.debian\.org(\/|$)/;

const APT_OPTIONS = [
  // Sandboxes get none of the host's logins, so a mirror has to answer without them.
  "Dir::Etc::netrc=/dev/null",
  "Dir::Etc::netrcparts=/dev/null",
  "Acquire::Retries=0",
  "Acquire::http::Timeout=10",
  "Acquire::https::Timeout=10",
  // apt's own user cannot enter the scratch folder.
  "APT::Sandbox::User=root",
];

export async function findDebianMirror(): Promise<string | undefined> {
  const { main } = await listMirrors(process.env);
  return firstServing(main, readRecipe(BASE_RECIPE).suite);
}

export async function findSecurityMirror(mainMirror: string | undefined): Promise<string | undefined> {
  const { security } = await listMirrors(process.env);
  const beside = mainMirror ? [mainMirror.replace(/\/*$/, "-security")] : [];
  return firstServing([...new Set([...security, ...beside])], `${readRecipe(BASE_RECIPE).suite}-security`);
}

async function firstServing(candidates: string[], suite: string): Promise<string | undefined> {
  const tried: string[] = [];
  for (const mirror of candidates.filter((url) => /^https?:/.test(url))) {
    if (PUBLIC.test(mirror)) break;
    // The caller refuses one with a login. Asking it first would put the password on a command line.
    if (withoutPasswords(mirror) !== mirror || (await serves(mirror, suite))) return mirror;
    tried.push(mirror);
  }
  // A mirror that is down for a while must not keep the server down.
  if (tried.length > 0)
    note(
      `Debian ${suite} is not to be had without a login from ${tried.join(" or ")}, so sandboxes get it from Debian.`,
    );
  return undefined;
}

/** apt does the asking, with the host's proxies and certificates. Vendors name their suites after Debian's too. */
async function serves(mirror: string, suite: string): Promise<boolean> {
  const scratch = await mkdtemp(join(tmpdir(), "glovebox-mirror-"));
  const release = join(scratch, "InRelease");
  try {
    const options = APT_OPTIONS.map((option) => `--option=${option}`);
    await runProgram([
      "/usr/lib/apt/apt-helper",
      ...options,
      "download-file",
      `${mirror}/dists/${suite}/InRelease`,
      release,
    ]);
    return /^Origin: Debian$/m.test(await readFile(release, "utf8"));
  } catch {
    return false;
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}
