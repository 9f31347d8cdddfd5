import { TimeoutError } from "e2b";
import { expect } from "vitest";
import { networkTest } from "../network/harness/fixtures.ts";
import { serves, sh } from "../support/shell.ts";

// npm asks its registry for a newer version of itself, so the server is kept off the real network.
const test = networkTest(() => ({ trustsAuthority: false }));

const DEV_SERVER = `
require("node:http").createServer((request, response) => {
  console.log("served a request");
  response.end();
}).listen(3000);`;

// The SDK sends 60 s when the caller gave no timeout. Programs rely on E2B ending only the first process then.
test("`npm run dev` in the background outlives the SDK's default timeout", async ({ sandbox, traits }) => {
  await sandbox.files.write([
    { path: "package.json", data: JSON.stringify({ scripts: { dev: "node server.js" } }) },
    { path: "server.js", data: DEV_SERVER },
  ]);
  // An emulated npm may take all of that minute to start.
  const script = traits.accelerator === "tcg" ? "node server.js; true" : "npm run dev";
  const command = await sandbox.commands.run(script, { background: true });
  await expect.poll(() => serves(sandbox, 3000)).toBe(true);

  await expect(command.wait()).rejects.toThrow(TimeoutError);
  await expect.poll(() => sh(sandbox, `[ -e /proc/${command.pid} ] || echo gone`)).toBe("gone");

  // The first request makes it write to its output, and the second shows that it survived that.
  expect(await serves(sandbox, 3000)).toBe(true);
  expect(await serves(sandbox, 3000)).toBe(true);
});
