/** What the tests run beside the server. */
import { execFile } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { promisify } from "node:util";
import type { TestContext } from "vitest";
import { skipWithout } from "../support/fixtures.ts";

export function findProgram(name: string, skip: TestContext["skip"]): string {
  const folders = [...process.env.PATH!.split(":"), "/usr/sbin"];
  const path = folders.map((folder) => join(folder, name)).find((each) => existsSync(each));
  return path ?? skipWithout(name, `${name} is not installed`, skip);
}

/** For a program that must be told its port. No one is handed this range, so only tests like these compete. */
export async function freePort(): Promise<number> {
  const server = createServer().listen(20_000 + Math.floor(Math.random() * 10_000), "127.0.0.1");
  try {
    await once(server, "listening");
  } catch {
    return freePort();
  }
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Runs the real SDK against a domain, and checks nothing itself. */
export async function useSdkByDomain(domain: string, apiKey: string, certPath: string): Promise<string[]> {
  const env = { E2B_DOMAIN: domain, E2B_API_KEY: apiKey, NODE_EXTRA_CA_CERTS: certPath };
  const program = join(import.meta.dirname, "sdk-by-domain.js");
  return JSON.parse((await promisify(execFile)(process.execPath, [program], { env })).stdout);
}

export const SDK_RESULTS = ["by name\n", "by name\n", "by name\n", "port_closed"];
