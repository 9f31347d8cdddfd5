/** Teams and named policies, made through the API. */
import { randomUUID } from "node:crypto";
import { expect } from "vitest";
import type { TestServer } from "../../support/server.ts";

/** A new team, so that a test's policies bind no other test's sandboxes. */
export async function addTeam(server: TestServer) {
  const name = `team-${randomUUID().slice(0, 8)}`;
  const apiKey = await server.addTeam(name);
  const asMember = { "X-API-Key": apiKey };
  const asOperator = {
    "X-API-Key": undefined,
    Authorization: `Bearer ${server.connection.controlToken}`,
    "Glovebox-Team": name,
  };
  const member = (method: string, path: string, json?: unknown) =>
    server.api(method, path, { json, headers: asMember });
  const operator = (method: string, path: string, json?: unknown) =>
    server.api(method, path, { json, headers: asOperator });
  return {
    apiKey,
    member,
    operator,
    async putPolicy(policy: string, body: object): Promise<void> {
      expect(await member("PUT", `/policies/${policy}`, body)).toMatchObject({ status: 200 });
    },
    async setCeiling(body: object): Promise<void> {
      expect(await operator("PUT", "/policies/ceiling", body)).toMatchObject({ status: 200 });
      expect(await operator("PUT", "/policies/ceiling/team")).toMatchObject({ status: 204 });
    },
  };
}
