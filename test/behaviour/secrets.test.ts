import { randomUUID } from "node:crypto";
import { expect } from "vitest";
import { accessTokenOf, createOn, test } from "../support/fixtures.ts";
import { send } from "../support/http.ts";
import { attempt, sh } from "../support/shell.ts";

// The search happens out here, since a command that named the secrets would carry them in.
const DUMP = `
  cat /proc/[0-9]*/{environ,cmdline,mountinfo,cgroup}
  find / \\( -path /proc -o -path /sys -o -path /usr -o -path /var/lib -o -path /var/cache \\) -prune \\
    -o -type f -size +0 -print -exec cat {} +`;

test("root finds no key, token or variable of the server's inside a sandbox", async ({ startServer }) => {
  const [serverVariable, sandboxVariable, fileContent] = [randomUUID(), randomUUID(), randomUUID()];
  const server = await startServer({ env: { OPERATOR_SECRET: serverVariable } });
  const sandbox = await createOn(server, { envs: { MEANT_TO_BE_SEEN: sandboxVariable } });
  await sandbox.files.write("a.txt", fileContent);
  await send("GET", await sandbox.downloadUrl("a.txt"));
  await sh(sandbox, "sleep 600 &", { user: "root" });

  const { stdout } = await attempt(sandbox, DUMP, { user: "root" });

  const { apiKey, controlToken } = server.connection;
  const accessToken = accessTokenOf(sandbox);
  const candidates = { apiKey, controlToken, accessToken, serverVariable, sandboxVariable, fileContent };
  const found = Object.keys(candidates).filter((name) => stdout.includes(candidates[name]));
  expect(found).toEqual(["sandboxVariable", "fileContent"]);
});

test("passwords that the git helpers put in command lines stay out of the ledger", async ({
  server,
  sandbox,
}) => {
  const credentials = { username: "someone", password: `canary-${randomUUID()}` };
  await sandbox.git.dangerouslyAuthenticate(credentials);
  await sandbox.git.clone("http://127.0.0.1:1/repository.git", credentials).catch(() => undefined);

  const events = JSON.stringify((await server.api("GET", `/sandboxes/${sandbox.sandboxId}/events`)).body);

  expect(events).toContain("http://***@127.0.0.1:1/repository.git");
  expect(events).toContain("password=***");
  expect(events).not.toContain(credentials.password);
});
