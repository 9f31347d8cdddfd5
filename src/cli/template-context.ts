/** Whether a Dockerfile needs its context sent. It errs towards yes, and leaves it to the server to refuse a bad file. */
import { type DockerfileInstruction, parseDockerfileAst, parseHeredoc } from "@e2b/dockerfile-utils";

export function readsContext(text: string): boolean {
  try {
    return parseDockerfileAst(text.replaceAll(text.includes("\n") ? "\r\n" : "\r", "\n")).instructions.some(
      reads,
    );
  } catch {
    return false;
  }
}

function reads({ name, flags, args, heredocs }: DockerfileInstruction): boolean {
  if (name === "RUN") return flags.some(isBindOfContext);
  if ((name !== "COPY" && name !== "ADD") || flags.some((flag) => flag.startsWith("--from="))) return false;
  const sources = args.slice(0, -1);
  return sources.some(
    (source) => !/^https?:\/\//.test(source) && !(heredocs.length > 0 && parseHeredoc(source)),
  );
}

/** A mount with no type is a bind. */
function isBindOfContext(flag: string): boolean {
  return flag.startsWith("--mount=") && !/(^--mount=|,)(type=(cache|secret|tmpfs)(,|$)|from=\w)/i.test(flag);
}
