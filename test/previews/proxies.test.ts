/** The configurations in docs/previews.md, with only their ports, paths and domain changed. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { until } from "../support/deadlines.ts";
import { createOn, test } from "../support/fixtures.ts";
import { IS_LONG_RUN } from "../support/seeds.ts";
import { CHECKOUT } from "../support/server.ts";
import { PORTS, startApp, startVite, VITE_PORT } from "./apps.ts";
import { expectHotReload, openBrowser } from "./browser.ts";
import { DOMAIN, makeCertificate } from "./certificates.ts";
import { doorOf, echoed, newLink, Preview, setAccess } from "./client.ts";
import { findProgram, freePort, SDK_RESULTS, useSdkByDomain } from "./programs.ts";

const PROXIES = [
  {
    name: "nginx",
    language: "nginx",
    args: (file: string, folder: string) => ["-e", "stderr", "-p", folder, "-c", file],
    surround: (snippet: string, port: number) => `
      daemon off; master_process off; pid nginx.pid; events {}
      http {
        access_log off;
        ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`).join(" ")}
        ${snippet.replace("listen 443", `listen 127.0.0.1:${port}`)}
      }`,
  },
  {
    name: "caddy",
    language: "caddyfile",
    args: (file: string) => ["run", "--adapter", "caddyfile", "--config", file],
    surround: (snippet: string, port: number) => `{
        admin off
        auto_https off
        default_bind 127.0.0.1
        https_port ${port}
      }
      ${snippet.replace(" {", `:${port} {`)}`,
  },
];

function documented(language: string): string {
  const page = readFileSync(join(CHECKOUT, "docs/previews.md"), "utf8");
  return page.split(`\`\`\`${language}\n`)[1].split("```")[0];
}

test.for(PROXIES)("everything works behind $name", async (proxy, { startServer, skip }) => {
  const program = findProgram(proxy.name, skip);
  const { folder, cert, certPath } = makeCertificate();
  const port = await freePort();
  const domain = `${DOMAIN}:${port}`;
  const server = await startServer({ flags: ["--domain", domain, "--trust-proxy", "127.0.0.1"] });
  const { apiKey } = server.connection;
  const snippet = documented(proxy.language)
    .replaceAll("previews.example.com", DOMAIN)
    .replaceAll("/etc/ssl/previews", folder)
    .replaceAll(":4280", `:${doorOf(server).port}`);
  const file = join(folder, "proxy.conf");
  writeFileSync(file, proxy.surround(snippet, port));
  const child = spawn(program, proxy.args(file, folder), {
    env: { HOME: folder },
    stdio: ["ignore", "ignore", "pipe"],
  });
  const closed = once(child, "close");
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await closed;
  });
  let complaints = "";
  child.stderr.on("data", (text) => (complaints += text));
  const door = { port, ca: cert };
  const api = new Preview(door, `api.${domain}`);
  await until(`${proxy.name} to listen`, async () => {
    if (child.exitCode !== null) throw new Error(complaints);
    return (await api.status("/health").catch(() => 0)) === 200;
  });

  expect(await useSdkByDomain(domain, apiKey, certPath)).toEqual(SDK_RESULTS);

  const sandbox = await startApp(
    await createOn(server, { network: { maskRequestHost: "localhost:${PORT}" } }),
  );
  const preview = new Preview(door, sandbox.getHost(3000));
  const claims = {
    "X-Forwarded-For": "127.0.0.1",
    "X-Forwarded-Host": "a.test",
    "X-Forwarded-Proto": "http",
  };
  const body = "x".repeat(2 * 2 ** 20);
  const seen = (await preview.visit("/", { method: "POST", body, from: "127.0.0.7", headers: claims })).body;
  expect(seen.body.length).toBe(body.length);
  expect(seen.headers).toMatchObject({
    "x-forwarded-for": "127.0.0.7",
    "x-forwarded-host": preview.host,
    "x-forwarded-proto": "https",
  });

  const opening = preview.open("/events");
  await expect.poll(() => preview.state()).toMatchObject({ open: 1 });
  await preview.visit("/emit");
  expect(String((await once(await opening, "data"))[0])).toBe("data: tick\n\n");
  expect(String(await echoed((await preview.webSocket()).socket, "through"))).toBe("through");
  const tunnel = await api.tunnel(sandbox, PORTS.echo, { "X-API-Key": apiKey });
  tunnel.write("raw");
  expect(String((await once(tunnel, "data"))[0])).toBe("raw");
  tunnel.destroy();

  await setAccess(server, sandbox, { allowIn: ["127.0.0.1"] });
  expect(await preview.status("/", { from: "127.0.0.7", headers: claims })).toBe(403);

  // The checks above cover all that a browser asks of a proxy, so one of them will do for this.
  if (proxy !== PROXIES[0] && !IS_LONG_RUN) return;
  await setAccess(server, sandbox, { allowPublicTraffic: false });
  const page = await (await openBrowser(skip, { [`*.${DOMAIN}`]: port })).newPage();
  await startVite(sandbox);
  await page.goto((await newLink(server, sandbox, { port: VITE_PORT })).url);
  await expectHotReload(page, sandbox, "signed");
});
