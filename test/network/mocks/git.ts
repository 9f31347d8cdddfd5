/** Real git servers: `git http-backend`, and sshd. */
import { execFileSync, spawn } from "node:child_process";
import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import type { MockHost } from "../harness/mock-host.ts";
import type { Network } from "../harness/network.ts";
import type { Handler } from "../harness/pages.ts";

/** Enough that git compresses its request for them. */
export const BRANCH_COUNT = 100;

export function git(folder: string, args: string, input?: string): string {
  return execFileSync("git", args.split(" "), { cwd: folder, input, encoding: "utf8" }).trim();
}

/** A bare repository whose branches each have a README. Returns its folder. */
export function makeRepository(network: Network): string {
  const folder = mkdtempSync(join(network.folder, "git-"));
  git(folder, "init --quiet --bare --initial-branch=b0");
  const commits = Array.from(
    { length: BRANCH_COUNT },
    (_, n) =>
      `commit refs/heads/b${n}\ncommitter A <a@a.test> 0 +0000\ndata 0\nM 644 inline README\ndata <<END\nbranch ${n}\nEND\n`,
  );
  git(folder, "fast-import --quiet", commits.join(""));
  return folder;
}

/** Serves a repository at `/repository.git`, for anyone to fetch and push. */
export function gitOverHttp(folder: string): Handler {
  return async (request, response) => {
    const { pathname, search } = new URL(request.url!, "http://mock");
    const backend = spawn("git", ["http-backend"], {
      env: {
        PATH: process.env.PATH,
        GIT_PROJECT_ROOT: folder,
        GIT_HTTP_EXPORT_ALL: "1",
        REMOTE_USER: "anyone",
        REQUEST_METHOD: request.method,
        PATH_INFO: pathname.replace("/repository.git", ""),
        QUERY_STRING: search.slice(1),
        CONTENT_TYPE: request.headers["content-type"],
        HTTP_CONTENT_ENCODING: request.headers["content-encoding"],
        GIT_PROTOCOL: request.headers["git-protocol"] as string | undefined,
      },
    });
    request.pipe(backend.stdin.on("error", () => undefined));
    const output = await buffer(backend.stdout);
    const headEnd = output.indexOf("\r\n\r\n");
    for (const [, name, value] of output.toString("utf8", 0, headEnd).matchAll(/^(.+?): (.*)$/gm)) {
      if (name === "Status") response.statusCode = Number.parseInt(value!);
      else response.setHeader(name!, value!);
    }
    response.end(output.subarray(headEnd + 4));
  };
}

/** Lets in the user `git`. Returns that user's private key, and the host's line for known_hosts. */
export async function startSshd(network: Network, host: MockHost) {
  const folder = mkdtempSync(join(network.folder, "sshd-"));
  for (const name of ["host", "user"]) {
    execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", join(folder, name)]);
  }
  writeFileSync(
    join(folder, "passwd"),
    `${readFileSync("/etc/passwd", "utf8")}git:*:0:0::${folder}:/bin/sh\n`,
  );
  const settings = [
    `ListenAddress=${host.address}`,
    `HostKey=${folder}/host`,
    `AuthorizedKeysFile=${folder}/user.pub`,
    "StrictModes=no",
    "PidFile=none",
  ];
  const script = `
    mount --bind ${folder}/passwd /etc/passwd
    mount -t tmpfs none /run
    mkdir /run/sshd
    exec "$(command -v sshd)" -D -e -f /dev/null -o ${settings.join(" -o ")}`;
  await network.internet.startDaemon(["unshare", "--mount", "sh", "-ec", script], "Server listening");
  return {
    privateKey: readFileSync(join(folder, "user"), "utf8"),
    knownHost: `${host.name} ${readFileSync(join(folder, "host.pub"), "utf8")}`,
  };
}
