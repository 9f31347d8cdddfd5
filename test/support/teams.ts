/** A team of a test's own, and the ways to act as it, as one of its keys, or as its operator. */
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import Database from "libsql";
import { onTestFinished } from "vitest";
import { until } from "./deadlines.ts";
import { createOn, type CreateOptions } from "./fixtures.ts";
import type { Reply } from "./http.ts";
import type { TestServer } from "./server.ts";

function succeeded({ status, body }: Reply) {
  if (status >= 300) throw new Error(`The request gave ${status}: ${JSON.stringify(body)}`);
  return body;
}

export function asKey(server: TestServer, { apiKey, keyID }: { apiKey: string; keyID: string }) {
  const call = (method: string, path: string, json?: unknown) =>
    server.api(method, path, { json, headers: { "X-API-Key": apiKey } });
  return {
    apiKey,
    keyID,
    sdk: { ...server.sdk, apiKey },
    call,
    get: async (path: string) => succeeded(await call("GET", path)),
    post: async (path: string, json: unknown = {}) => succeeded(await call("POST", path, json)),
    create: (options: CreateOptions = {}) => createOn(server, { apiKey, ...options }),
    /** Without the SDK, which hides a refusal's headers. */
    tryCreate: (fields: object = {}) => call("POST", "/v2/sandboxes", { templateID: "base", ...fields }),
  };
}

/** It is deleted when the test ends. */
export async function newTeam(
  server: TestServer,
  quotas?: object,
  name = `team-${randomBytes(4).toString("hex")}`,
) {
  const made = succeeded(await server.control("POST", "/teams", { name }));
  onTestFinished(async () => {
    if (server.running) succeeded(await server.control("DELETE", `/teams/${made.teamID}`));
  });
  const admin = asKey(server, made);
  const operator = (method: string, path: string, json?: unknown) =>
    server.api(method, path, {
      json,
      headers: server.operatorOf(name),
    });
  /** Oldest first. */
  const events = async (query = "") =>
    succeeded(await server.control("GET", `/audit?team=${made.teamID}&order=asc&limit=1000&${query}`));
  const team = {
    ...admin,
    name,
    teamID: made.teamID as string,
    operator,
    events,
    eventsUntil: (query: string, count = 1): Promise<any> =>
      until(`${count} events with ${query}`, () =>
        events(query).then((found) => found.length >= count && found),
      ),
    setQuotas: async (changes: object) => succeeded(await operator("PATCH", "/quotas", changes)),
    addKey: async (fields: object = {}) => asKey(server, await admin.post("/keys", fields)),
    waiting: (count: number) =>
      until(`${count} creates to wait`, async () => (await admin.get("/quotas")).waiting === count),
    usage: async (query = "") =>
      succeeded(await server.control("GET", `/usage?team=${made.teamID}&from=2026-01-01&${query}`)),
  };
  if (quotas) await team.setQuotas(quotas);
  return team;
}

export type Team = Awaited<ReturnType<typeof newTeam>>;

/** What a refusal for a quota says. */
export function refusalIn({ status, headers, body }: Reply) {
  return { status, quota: body.quota, retryAfter: Number(headers.get("Retry-After")) };
}

/** Opens the database behind the server's back. */
export function withDatabase<T>({ home }: TestServer, use: (database: Database.Database) => T): T {
  const database = new Database(join(home.store, "glovebox.db"));
  try {
    database.exec("PRAGMA busy_timeout = 10000");
    return use(database);
  } finally {
    database.close();
  }
}
