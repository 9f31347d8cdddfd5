/** Plain files to and from a tar. GNU tar does it because it skips a disk image's holes without reading them. */
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import { GloveboxError, messageOf } from "../errors.ts";

const MAX_COMPLAINT_LENGTH = 1000;

/** Links are followed, since an operator may have moved a part of the data folder to another disk. */
export async function* packFiles(folder: string, files: string[]): AsyncGenerator<Buffer> {
  const format = ["--format=pax", "--sparse", "--dereference", "--hard-dereference", "--no-recursion"];
  const { tar, failure } = startTar(folder, ["--create", ...format, "--null", "--files-from=-"]);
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
  const { tar, failure } = startTar(folder, ["--extract", "--no-same-owner", "--no-same-permissions"]);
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

function startTar(
  folder: string,
  options: string[],
): { tar: ChildProcessWithoutNullStreams; failure: Promise<string | undefined> } {
  const common = ["--file=-", "--blocking-factor=128", "--numeric-owner", "--warning=no-timestamp"];
  const tar = spawn("setpriv", ["--pdeathsig", "KILL", "--", "tar", ...common, ...options], {
    cwd: folder,
    env: { PATH: process.env.PATH },
  });
  let complaint = "";
  tar.stdin.on("error", () => {});
  tar.stderr.on("data", (bytes: Buffer) => {
    complaint = (complaint + bytes.toString()).slice(0, MAX_COMPLAINT_LENGTH);
  });
  const failure = once(tar, "close").then(
    ([status]) => (status === 0 ? undefined : complaint.split("\n")[0] || "tar was ended"),
    messageOf,
  );
  return { tar, failure };
}
