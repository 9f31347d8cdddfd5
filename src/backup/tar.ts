/** Plain files to and from a tar. GNU tar does it because it skips a disk image's holes without reading them. */
import { GloveboxError } from "../errors.ts";
import { type Started, startProgram } from "../program.ts";

/** Links are followed, since an operator may have moved a part of the data folder to another disk. */
export async function* packFiles(folder: string, files: string[]): AsyncGenerator<Buffer> {
  const format = ["--format=pax", "--sparse", "--dereference", "--hard-dereference", "--no-recursion"];
  const { child: tar, failure } = startTar(folder, ["--create", ...format, "--null", "--files-from=-"]);
  tar.stdin.end(files.join("\0"));
  try {
    yield* tar.stdout;
    const complaint = await failure;
    if (complaint === undefined) return;
    const fix = complaint.includes("changed as we read it")
      ? ' Something still writes to it. Run "glovebox stop --kill", and try again.'
      : "";
    throw new GloveboxError("misconfigured", `A file could not be read: ${complaint}.${fix}`);
  } finally {
    tar.kill("SIGKILL");
  }
}

/** Reads `bytes` to its end even if tar gives up, since its own error says better what is wrong with it. */
export async function unpackFiles(folder: string, bytes: AsyncIterable<Buffer>): Promise<void> {
  const { child: tar, failure } = startTar(folder, ["--extract", "--no-same-owner", "--no-same-permissions"]);
  try {
    for await (const chunk of bytes) await new Promise((resolve) => tar.stdin.write(chunk, resolve));
    tar.stdin.end();
    const complaint = await failure;
    if (complaint !== undefined)
      throw new GloveboxError("misconfigured", `The files could not be written: ${complaint}.`);
  } finally {
    tar.kill("SIGKILL");
    await failure;
  }
}

function startTar(folder: string, options: string[]): Started {
  const common = ["--file=-", "--blocking-factor=128", "--numeric-owner", "--warning=no-timestamp"];
  return startProgram(["tar", ...common, ...options], folder);
}
