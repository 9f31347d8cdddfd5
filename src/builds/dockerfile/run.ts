/** RUN, with its mounts. */
import { posix } from "node:path";
import { GloveboxError, invalid } from "../../errors.ts";
import { entryPathOf, select } from "../copy.ts";
import type { Loan } from "../loans.ts";
import { MatchingTime } from "../matching-time.ts";
import { ROOT } from "../stage.ts";
import type { Workshop } from "../workshop.ts";
import type { Surroundings } from "./copy.ts";
import { modeOf, type Mount, type Run } from "./instructions.ts";
import { LinkFollower } from "./links.ts";
import { emptyFolder } from "./sources.ts";
import { argvOf, type State } from "./state.ts";

const PROGRAM = "/.glovebox-heredoc";

export async function run(
  state: State,
  { command, isProgram, mounts, isOffline }: Run,
  around: Surroundings,
): Promise<void> {
  const [{ stage }, { workshop, words, variables }] = [state, around];
  const loans: Loan[] = [];
  const [time, links] = [new MatchingTime(), new LinkFollower()];
  const env = Object.fromEntries(state.args);
  const files: Record<string, string> = isProgram ? { [PROGRAM]: command as string } : {};
  for (const written of mounts) {
    const mount = Object.fromEntries(
      Object.entries(written).map(([name, word]) => [name, words.expand(word!, variables)]),
    ) as Mount;
    const { type, target } = mount;
    const path = target && posix.resolve(stage.image.workdir!, target);
    if (type !== "secret") {
      if (!path) throw invalid(`The ${type} mount's target is empty.`);
      if (type === "cache") loans.push(cache(workshop, path, mount));
      else if (path === "/")
        throw invalid("Nothing can be mounted on /. Choose another target, or set a WORKDIR.");
      else if (type === "bind") loans.push(await bind(path, mount, around, time, links));
      // That one is a tmpfs already.
      else if (path !== "/dev/shm") loans.push(tmpfs(path));
      continue;
    }
    const id = mount.id || posix.basename(target ?? "");
    const reference = referenceTo(workshop, id, /^(true|1)$/i.test(mount.required ?? ""));
    if (reference === undefined) continue;
    if (mount.env) env[mount.env] = reference;
    if (path || !mount.env) files[path || `/run/secrets/${id}`] = reference;
  }
  await stage.run({ argv: argvOf(state, isProgram ? PROGRAM : command), env, files, loans, isOffline });
}

function cache(workshop: Workshop, path: string, { uid, gid, mode }: Mount): Loan {
  if (![uid, gid].every((id) => /^\d{0,9}$/.test(id ?? "")))
    throw invalid("A cache mount's uid and gid must be numbers.");
  workshop.log.add(
    `Nothing is mounted on ${path}, so what this step writes there stays in the template.`,
    "warn",
  );
  const owner = uid || gid ? { uid: Number(uid ?? 0), gid: Number(gid ?? 0) } : undefined;
  return { path, owner, mode: mode ? modeOf(mode, "mode") : undefined };
}

function tmpfs(path: string): Loan {
  const files = emptyFolder(0o1777);
  return { path, files, top: files.entries[0]!, inside: [] };
}

/** Its source is a path, and never a glob. */
async function bind(
  path: string,
  { from, source = "." }: Mount,
  around: Surroundings,
  time: MatchingTime,
  links: LinkFollower,
): Promise<Loan> {
  const all = await (from ? (await around.stageNamed(from)).export([source]) : around.context());
  const files = from ? all : time.spend(() => links.follow(all, [source]));
  const wanted = entryPathOf(source);
  const top = files.entries.find((entry) => entry.path === wanted);
  if (!top)
    throw invalid(
      `There is nothing to mount at "${source}". Check the path, and that no ignore rule leaves it out.`,
    );
  const inside = top.type === "directory" ? select(files, [source], time).items : [];
  return { path, files, top, inside, owner: from ? undefined : ROOT };
}

/** As in Docker, a step goes without a secret that it cannot have, unless it requires it. */
function referenceTo(workshop: Workshop, id: string, isRequired: boolean): string | undefined {
  if (!/^\w[\w.-]*$/.test(id)) throw invalid(`"${id}" cannot name a secret.`);
  const reference = `\${e2b.secrets.${id}}`;
  try {
    workshop.openSecrets().grant(reference);
    return reference;
  } catch (error) {
    if (isRequired || !(error instanceof GloveboxError)) throw error;
    workshop.log.add(`The step runs without the secret "${id}". ${error.message}`, "warn");
    return undefined;
  }
}
