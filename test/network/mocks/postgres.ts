import { execFile } from "node:child_process";
import { chownSync, mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { postgresFolder } from "../../../scripts/setup/packages.js";
import type { MockHost } from "../harness/mock-host.ts";
import type { Network } from "../harness/network.ts";

const NOBODY = 65_534;

/** A real Postgres on port 5432, with optional TLS, that lets in the user `tester`. */
export async function startPostgres(network: Network, host: MockHost): Promise<void> {
  const folder = mkdtempSync(join(network.folder, "postgres-"));
  chownSync(folder, NOBODY, NOBODY);
  const program = (name: string): string => join(postgresFolder(), name);
  const options = { uid: NOBODY, gid: NOBODY, cwd: folder, env: {} };
  await promisify(execFile)(program("initdb"), ["--no-sync", "--username=tester", folder], options);

  const { key, cert } = host.identity;
  const files = { "server.key": key, "server.crt": cert, "pg_hba.conf": "host all all all trust\n" };
  for (const [name, content] of Object.entries(files)) {
    writeFileSync(join(folder, name), content, { mode: 0o600 });
    chownSync(join(folder, name), NOBODY, NOBODY);
  }
  const settings = [
    "--ssl=on",
    "--fsync=off",
    "--unix-socket-directories=",
    "--dynamic-shared-memory-type=mmap",
  ];
  const command = [program("postgres"), "-D", folder, "-h", host.address, ...settings];
  await network.internet.startDaemon(command, "ready to accept connections", String(NOBODY));
}
