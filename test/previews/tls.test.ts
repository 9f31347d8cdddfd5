import { once } from "node:events";
import { renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { connect } from "node:tls";
import { expect } from "vitest";
import { originOf, siteOf } from "../../src/api/previews/site.ts";
import { createOn, test } from "../support/fixtures.ts";
import { PORTS, startApp } from "./apps.ts";
import { DOMAIN, makeCertificate, scratchFolder, tlsFlags } from "./certificates.ts";
import { doorOf, echoed, NAVIGATION, newLink, Preview, tlsDoorOf } from "./client.ts";
import { freePort, SDK_RESULTS, useSdkByDomain } from "./programs.ts";

async function nameServedOn(port: number): Promise<unknown> {
  const socket = connect({ host: "127.0.0.1", port, rejectUnauthorized: false });
  await once(socket, "secureConnect");
  const name = socket.getPeerCertificate().subject.CN;
  socket.destroy();
  return name;
}

test("the TLS port serves previews, tunnels and the SDK under one domain", async ({ startServer }) => {
  const certificate = makeCertificate();
  const port = await freePort();
  const domain = `${DOMAIN}:${port}`;
  const server = await startServer({
    flags: [...tlsFlags(certificate), "--domain", domain, "--tls-port", String(port)],
  });
  const { apiKey } = server.connection;
  const sandbox = await startApp(await createOn(server));
  const door = { port, ca: certificate.cert };
  const preview = new Preview(door, sandbox.getHost(3000));
  const { url, search } = await newLink(server, sandbox);

  expect(await useSdkByDomain(domain, apiKey, certificate.certPath)).toEqual(SDK_RESULTS);
  expect(url).toBe(`https://3000-${sandbox.sandboxId}.${domain}/${search}`);
  expect((await preview.visit()).body.headers["x-forwarded-proto"]).toBe("https");
  expect((await preview.visit(`/${search}`, { headers: NAVIGATION })).headers["set-cookie"]).toHaveLength(1);
  const h2c = { method: "POST", body: "kept", headers: { Connection: "Upgrade", Upgrade: "h2c" } };
  expect((await preview.visit("/", h2c)).body.body).toBe("kept");

  const tunnel = await new Preview(door, `api.${domain}`).tunnel(sandbox, PORTS.echo, {
    "X-API-Key": apiKey,
  });
  expect(String(Buffer.concat(await tunnel.end("good").toArray()))).toBe("goodbye");

  expect(String(await echoed((await preview.webSocket()).socket, "secure"))).toBe("secure");
  await once(preview.raw(""), "connect");
  await server.stop({ killSandboxes: true });
});

test("a renewed certificate is served with no restart, and a bad one never is", async ({ startServer }) => {
  const [first, linked, renamed, rewritten] = ["first", "linked", "renamed", "rewritten"].map(
    makeCertificate,
  );
  const live = join(scratchFolder(), "live");
  symlinkSync(first.folder, live);
  const [certPath, keyPath] = [join(live, "fullchain.pem"), join(live, "privkey.pem")];
  const server = await startServer({ flags: tlsFlags({ certPath, keyPath }) });
  const door = tlsDoorOf(server, first.cert);
  const sandbox = await startApp(await createOn(server));
  const { socket } = await new Preview(door, sandbox.getHost(3000)).webSocket();
  const served = () => nameServedOn(door.port);

  symlinkSync(linked.folder, `${live}.next`);
  renameSync(`${live}.next`, live);
  await expect.poll(served).toBe("linked");

  renameSync(renamed.certPath, certPath);
  await expect.poll(() => server.log()).toMatch(/is not the key of.*stays in use/);
  expect(await served()).toBe("linked");
  renameSync(renamed.keyPath, keyPath);
  await expect.poll(served).toBe("renamed");

  rmSync(keyPath);
  await expect.poll(() => server.log()).toContain("Cannot read --tls-key");
  writeFileSync(certPath, rewritten.cert + first.cert.slice(0, 200));
  writeFileSync(keyPath, rewritten.key);
  await expect.poll(() => server.log()).toContain("is not a whole PEM certificate chain");
  expect(await served()).toBe("renamed");
  writeFileSync(certPath, rewritten.cert + first.cert);
  await expect.poll(served).toBe("rewritten");

  expect(String(await echoed(socket, "all along"))).toBe("all along");
});

const DOMAINS = [
  ["Previews.Test.", "https://3000-ID.previews.test/"],
  ["http://previews.test:8080/", "http://3000-ID.previews.test:8080/"],
  ["box.localhost:8080", "http://3000-ID.box.localhost:8080/"],
  ["localhost", "http://3000-ID.localhost:PORT/"],
  ["http://box.localhost", "http://3000-ID.box.localhost:PORT/"],
  ["https://box.localhost", "https://3000-ID.box.localhost/"],
];

test.for(DOMAINS)("--domain %s means %s", ([domain, start]) => {
  expect(`${originOf(siteOf({ domain }, 4280), "ID", 3000)}/`).toBe(start.replace("PORT", "4280"));
});

test.for([DOMAINS[0], DOMAINS[4]])(
  "--domain %s gives links under %s",
  async ([domain, start], { startServer }) => {
    const server = await startServer({ pool: 0, flags: ["--domain", domain] });
    const sandbox = await createOn(server);

    const { url, search } = await newLink(server, sandbox);

    expect(url).toBe(
      start.replace("ID", sandbox.sandboxId).replace("PORT", String(doorOf(server).port)) + search,
    );
    expect(sandbox.getHost(3000)).toBe(new URL(url).host);
  },
);

test("bad settings stop the server from starting, and say why", async ({ server, startServer }) => {
  const [good, other] = [makeCertificate(), makeCertificate()];
  const cases: [string[], string | RegExp][] = [
    [["--domain", "*.previews.test"], '"*.previews.test" is not a domain'],
    [["--domain", "192.0.2.1:4280"], '"192.0.2.1:4280" is not a domain'],
    [["--trust-proxy", "proxy.test"], /--trust-proxy.*"proxy.test"/],
    [["--tls-cert", good.certPath], /--tls-key/],
    [tlsFlags({ ...good, certPath: join(good.folder, "absent") }), /--tls-cert.*absent/],
    [tlsFlags({ ...good, keyPath: good.certPath }), "is not a PEM private key"],
    [tlsFlags({ ...good, keyPath: other.keyPath }), "is not the key of"],
    [[...tlsFlags(good), "--tls-port", String(doorOf(server).port)], /is in use.*--tls-port/],
  ];

  for (const [flags, problem] of cases)
    await expect(startServer({ pool: 0, flags })).rejects.toThrow(problem);
});
