/** `glovebox cp`. */
import { invalid } from "../../errors.ts";
import type { Home } from "../../home.ts";
import { checkNotBothOnStdout } from "../file-argument.ts";
import { whenInterrupted } from "../interruption.ts";
import { enter } from "../sandbox/enter.ts";
import type { TeamOptions } from "../team-client.ts";
import { formatBytes, note, printJson } from "../terminal.ts";
import { download } from "./download.ts";
import type { Side } from "./inside.ts";
import { type Copied, type Place, placeOf } from "./places.ts";
import { upload, uploadArchive } from "./upload.ts";

export interface CopyOptions extends TeamOptions {
  user?: string;
  followLink?: boolean;
}

export async function copy(
  home: Home,
  source: string,
  destination: string,
  options: CopyOptions,
): Promise<void> {
  const [from, to] = [placeOf(source), placeOf(destination)];
  const reference = from.sandbox ?? to.sandbox;
  if (reference === undefined || (from.sandbox && to.sandbox))
    throw invalid(
      'One side must be SANDBOX:PATH, and the other a path of this machine. Write "./" before a path that has a colon.',
    );
  checkNotBothOnStdout(destination, options);
  const { user, followLink = false } = options;
  const side = { sandbox: await enter(home, reference, options), user, pids: new Set<number>() };
  // An exit, unlike death by the signal, removes the files that are half written.
  const copied = await Promise.race([whenInterrupted(), transfer(side, from, to, followLink)]);
  if (typeof copied === "number") {
    await Promise.allSettled([...side.pids].map((pid) => side.sandbox.killProcess(pid)));
    process.exit(copied);
  }
  if (options.json) return printJson({ sandboxID: side.sandbox.id, ...copied });
  if (process.stderr.isTTY && copied.bytes !== undefined)
    note(`Copied ${formatBytes(copied.bytes)} to ${to.sandbox ? `${to.sandbox}:` : ""}${copied.path}.`);
}

function transfer(side: Side, from: Place, to: Place, follows: boolean): Promise<Copied> {
  if (from.sandbox) return download(side, from.path, to.path, follows);
  return from.path === "-" ? uploadArchive(side, to.path) : upload(side, from.path, to.path, follows);
}
