/** Changes to a sandbox's files: random bytes, which nothing can compress or share, in files of 100 KB. */
import type { Sandbox } from "e2b";

const FILE_BYTES = 100_000;

/** A shell command that writes this many megabytes into the folder, over any files from an earlier run of it. */
export function writeChanges(folder: string, megabytes: number): string {
  return `mkdir -p ${folder} && head -c ${megabytes}MB /dev/urandom | split -a 5 -b ${FILE_BYTES} - ${folder}/`;
}

export async function change(sandbox: Sandbox, megabytes: number): Promise<void> {
  await sandbox.commands.run(writeChanges("changes", megabytes), { timeoutMs: 0 });
}

export async function expectChanges(sandbox: Sandbox, megabytes: number): Promise<void> {
  const { stdout } = await sandbox.commands.run(`find changes -size ${FILE_BYTES}c | wc -l`);
  if (Number(stdout) * FILE_BYTES !== megabytes * 1e6)
    throw new Error(`Sandbox ${sandbox.sandboxId} has ${stdout.trim()} files of ${megabytes} MB of changes.`);
}

export async function timed<T>(work: () => Promise<T>): Promise<[ms: number, result: T]> {
  const startedAt = performance.now();
  const result = await work();
  return [performance.now() - startedAt, result];
}
