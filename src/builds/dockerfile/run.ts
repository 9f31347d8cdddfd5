/** RUN, with its mounts. */
import { posix } from "node:path";
import { GloveboxError, invalid } from "../../errors.ts";
import type { Workshop } from "../workshop.ts";
import type { Mount, Run } from "./instructions.ts";
import { emptyFolder } from "./sources.ts";
import { argvOf, type State } from "./state.ts";

const PROGRAM = "/.glovebox-heredoc";

export async function run(
  workshop: Workshop,
  state: State,
  { command, isProgram, mounts, isOffline }: Run,
  expand: (word: string) => string,
): Promise<void> {
  const { stage } = state;
  const env = Object.fromEntries(state.args);
  const files: Record<string, string> = isProgram ? { [PROGRAM]: command as string } : {};
  for (const written of mounts) {
    const mount = Object.fromEntries(
      Object.entries(written).map(([name, word]) => [name, expand(word!)]),
    ) as Mount;
    const { type, target, uid = "0", gid = "0" } = mount;
    const path = target && posix.resolve(stage.image.workdir!, target);
    if (type === "cache") {
      if (!path) throw invalid("The cache mount's target is empty.");
      workshop.log.add(
        `Nothing is mounted on ${path}, so what this step writes there stays in the template.`,
        "warn",
      );
      const owner = uid === "0" && gid === "0" ? "root" : `${uid}:${gid}`;
      await stage.copy(emptyFolder(), { patterns: ["."], destination: path, owner });
      continue;
    }
    const id = mount.id || posix.basename(target ?? "");
    const reference = referenceTo(workshop, id, /^(true|1)$/i.test(mount.required ?? ""));
    if (reference === undefined) continue;
    if (mount.env) env[mount.env] = reference;
    if (path || !mount.env) files[path || `/run/secrets/${id}`] = reference;
  }
  await stage.run({ argv: argvOf(state, isProgram ? PROGRAM : command), env, files, isOffline });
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
