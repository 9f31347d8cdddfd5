/** Secrets, and sandboxes that hold their placeholders. */
import { randomBytes } from "node:crypto";
import { type Sandbox, Secret } from "e2b";
import type { CreateOptions } from "../../support/fixtures.ts";
import type { TestServer } from "../../support/server.ts";
import { curl } from "../harness/clients.ts";
import { test as base } from "../harness/fixtures.ts";
import type { MockHost } from "../harness/mock-host.ts";

/** For curl. `TOKEN` is the variable that holds the placeholder. */
export const BEARER = '-H "Authorization: Bearer $TOKEN"';

export const VERSIONS = ["--http1.1", "--http2"];

export interface Scope {
  hosts?: string;
  methods?: string;
  paths?: string;
}

export function newValue(): string {
  return `sk-${randomBytes(20).toString("hex")}`;
}

export async function storeSecret(server: TestServer, scope: Scope, value = newValue()) {
  const name = `token-${randomBytes(4).toString("hex")}`;
  const metadata = Object.fromEntries(Object.entries(scope).map(([key, list]) => [`glovebox.${key}`, list]));
  const { secretId } = await Secret.create(name, value, { ...server.sdk, metadata });
  const placeholder = secretId.replace("sec_", "glovebox-secret-");
  return { id: secretId, name, value, placeholder, envs: { TOKEN: Secret.fill(name) } };
}

/** The value of a header in each request that a host has seen. */
export function seen(host: MockHost, header = "authorization") {
  return host.requests.map(({ headers }) => headers[header]);
}

export async function statusesOf(sandbox: Sandbox, ...requests: string[]): Promise<number[]> {
  const statuses = [];
  for (const args of requests) statuses.push((await curl(sandbox, args)).status);
  return statuses;
}

/** `holder` stores a secret, and gives it with a sandbox that has its placeholder in `TOKEN`. */
export const test = base.extend(
  "holder",
  ({ server, create }) =>
    async (scope: Scope, { value, ...options }: CreateOptions & { value?: string } = {}) => {
      const secret = await storeSecret(server, scope, value);
      return { ...secret, sandbox: await create({ ...options, envs: secret.envs }) };
    },
);
