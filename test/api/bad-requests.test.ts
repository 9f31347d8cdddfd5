import { availableParallelism, totalmem } from "node:os";
import { SandboxError } from "e2b";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { MiB } from "../support/host.ts";
import { failureOf, sh } from "../support/shell.ts";

const JSON_TYPE = { "Content-Type": "application/json" };

const post = (server, fields) =>
  server.api("POST", "/v2/sandboxes", { json: { templateID: "base", ...fields } });
const refusal = (status, message = /./) => ({
  status,
  body: { code: status, message: expect.stringMatching(message) },
});

test.for(["", "{", "null", "[]", '"base"', "{}"])("the body %j is a 400", async (body, { server }) => {
  expect(await server.api("POST", "/v2/sandboxes", { body, headers: JSON_TYPE })).toMatchObject(refusal(400));
});

test("a body of another content type is refused", async ({ server }) => {
  const { status } = await server.api("POST", "/v2/sandboxes", { body: "templateID=base" });

  expect(status).toBeOneOf([400, 415]);
});

test.for([
  { templateID: 7 },
  { timeout: -1 },
  { timeout: "soon" },
  { timeout: 1e300 },
  { metadata: { a: 1 } },
  { envVars: ["A=1"] },
  { envVars: { "A=B": "1" } },
  { envVars: { A: "1\0B=2" } },
  { autoPause: "yes" },
  { memoryMb: 256 },
  { cpuCount: 0 },
  { cpuCount: 1.5 },
  { diskSizeMB: "64,suid" },
])("%j is a 400 that names the field", async (fields, { server }) => {
  expect(await post(server, fields)).toMatchObject(refusal(400, Object.keys(fields)[0]));
});

test.for([
  { "glovebox.memory": "256" },
  { "glovebox.memoryMB": "lots" },
  { "glovebox.memoryMB": "" },
  { "glovebox.cpuCount": "1.5" },
])("the metadata %j is a 400 that names the option", async (metadata, { server }) => {
  expect(await post(server, { metadata })).toMatchObject(
    refusal(400, Object.keys(metadata)[0].split(".")[1]),
  );
});

test("less than the smallest size is a 400 that gives that size", async ({ server }) => {
  expect(await post(server, { memoryMB: 127 })).toMatchObject(refusal(400, /128.*memory/));
  expect(await post(server, { metadata: { "glovebox.memoryMB": "127" } })).toMatchObject(refusal(400, /128/));
  expect(await post(server, { diskSizeMB: 63 })).toMatchObject(refusal(400, /64.*disk/));
});

test("more than the host has is a 400, since no retry could help", async ({ server }) => {
  expect(await post(server, { cpuCount: availableParallelism() + 1 })).toMatchObject(refusal(400, /cpu/i));
  expect(await post(server, { memoryMB: Math.ceil(totalmem() / MiB) + 1 })).toMatchObject(
    refusal(400, /memory/i),
  );
});

test("an unknown lane is refused, never swapped for another", async ({ server }) => {
  const before = (await server.status()).sandboxes;

  expect(await post(server, { lane: "vault" })).toMatchObject(refusal(400, "vault"));
  expect(await post(server, { metadata: { "glovebox.lane": "vault" } })).toMatchObject(refusal(400, "vault"));
  expect(await post(server, { lane: "constructor" })).toMatchObject(refusal(400));
  expect(await server.status()).toMatchObject({ sandboxes: before });
});

test("an unknown template is named in the SDK's error", async ({ create }) => {
  const error = await failureOf(create({ template: "no-such-template" }));

  expect(error).toBeInstanceOf(SandboxError);
  expect(error).toMatchObject({ statusCode: 404, message: expect.stringContaining("no-such-template") });
});

test.for([
  { network: { rules: { "example.test": [{ transform: { headers: { A: "${e2b.identity.tokens.a}" } } }] } } },
  { mcp: { search: {} } },
  { iam: { tokens: { a: { audience: "b", tokenType: "JWT-SVID" } } } },
])("%j cannot be honoured, so it is refused", async (fields, { server }) => {
  expect(await post(server, fields)).toMatchObject(refusal(400, Object.keys(fields)[0]));
});

test("asking for no network, or for no pause, is honoured", async ({ create }) => {
  const sandbox = await create({
    allowInternetAccess: false,
    network: { denyOut: ["0.0.0.0/0"] },
    lifecycle: { onTimeout: "kill", autoResume: false },
  });

  expect(await sandbox.getInfo()).toMatchObject({ state: "running", allowInternetAccess: false });
});

test("a route of E2B's that Glovebox lacks is a 501, and the sandbox runs on", async ({
  server,
  sandbox,
}) => {
  const reply = await server.api("POST", `/sandboxes/${sandbox.sandboxId}/refreshes`, { json: {} });

  expect(reply).toMatchObject(refusal(501));
  expect(await sh(sandbox, "echo alive")).toBe("alive");
});

test.for(["pause", "connect"])(
  "a bad body for %s is a 400, and the sandbox runs on",
  async (action, { server, sandbox }) => {
    const reply = await server.api("POST", `/sandboxes/${sandbox.sandboxId}/${action}`, {
      json: { memory: "no" },
    });

    expect(reply).toMatchObject(refusal(400, "memory"));
    expect(await sh(sandbox, "echo alive")).toBe("alive");
  },
);

test("a body over 1 MiB is a 413, whether or not it states its length", async ({ server }) => {
  const body = JSON.stringify({ templateID: "base", metadata: { big: "x".repeat(MiB) } });
  const chunked = new Blob([body]).stream();

  expect(await server.api("POST", "/v2/sandboxes", { body, headers: JSON_TYPE })).toMatchObject(refusal(413));
  expect(await server.api("POST", "/v2/sandboxes", { body: chunked, headers: JSON_TYPE })).toMatchObject(
    refusal(413),
  );
});

test("a bad timeout leaves the sandbox's as it was", async ({ server, sandbox }) => {
  const { endAt } = await sandbox.getInfo();

  for (const json of [{}, { timeout: -1 }, { timeout: "soon" }, { timeout: 1e300 }]) {
    const reply = await server.api("POST", `/sandboxes/${sandbox.sandboxId}/timeout`, { json });
    expect(reply).toMatchObject(refusal(400, "timeout"));
  }
  expect(await sandbox.getInfo()).toMatchObject({ endAt });
});

test("an unknown route is a 404 in E2B's shape", async ({ server }) => {
  expect(await server.api("GET", "/no/such/route")).toMatchObject(refusal(404));
});
