/** The operator's settings for a company's network: its proxy, its authorities and its mirrors. */
import { expect } from "vitest";
import { createOn } from "../support/fixtures.ts";
import { failureOf, python, sh } from "../support/shell.ts";
import { Authority } from "./harness/authority.ts";
import { curl, exchange, node, only, outcomes } from "./harness/clients.ts";
import { test } from "./harness/fixtures.ts";
import { startHttpProxy, startSocksProxy } from "./mocks/proxies.ts";
import { APT_INSTALL, aptArchive, npmPackage, pipIndex, serveFiles } from "./mocks/registries.ts";
import { ECHO_PORT, echoSite } from "./mocks/tcp.ts";

const LOGIN = "ada:hunter2@/";
const LOGIN_IN_URL = "ada:hunter2%40%2F";
const PROXIES = [
  { scheme: "http", start: startHttpProxy },
  { scheme: "socks5", start: startSocksProxy },
];

test.for(PROXIES)(
  "a $scheme proxy is given the checked address",
  async ({ scheme, start }, { network, startServer }) => {
    const proxy = await start(network, network.host({ range: "private" }), { login: LOGIN });
    const [site, ipv6] = [await echoSite(network), await network.site({ range: "public6" })];
    const [denied, closed] = [await network.site(), await network.site({ range: "private" })];
    const server = await startServer({ flags: ["--proxy", `${scheme}://${LOGIN_IN_URL}@${proxy.address}`] });
    const sandbox = await createOn(server, { network: { denyOut: [denied.name] } });

    const allowed = [`http://${site.name}`, `https://${site.name}`, `https://${ipv6.name}`];
    expect(await outcomes(sandbox, ...allowed)).toEqual(["reached", "reached", "reached"]);
    expect(await exchange(sandbox, site.name, ECHO_PORT)).toBe("ping");
    const forbidden = [`https://${denied.name}`, `http://${closed.name}`, `http://${proxy.address}`];
    expect(await outcomes(sandbox, ...forbidden)).toEqual(["refused", "refused", "refused"]);

    const { address } = site;
    expect(proxy.targets).toEqual([
      `${address}:80`,
      `${address}:443`,
      `${ipv6.literal}:443`,
      `${address}:${ECHO_PORT}`,
    ]);
    expect(site.connections).toHaveLength(3);
    expect(JSON.stringify(site.requests) + server.log() + (await sh(sandbox, "env"))).not.toMatch(
      /hunter2|proxy-auth/i,
    );
  },
);

test.for(PROXIES)(
  "with --proxy-dns a $scheme proxy is given names",
  async ({ scheme, start }, { network, startServer }) => {
    const proxy = await start(network, network.host({ range: "private" }), { login: LOGIN });
    const [site, denied] = [await echoSite(network), await network.site()];
    const closed = await network.site({ range: "private" });
    const url = `${scheme}://${LOGIN_IN_URL}@${proxy.address}`;
    const sandbox = await createOn(await startServer({ flags: ["--proxy", url, "--proxy-dns"] }));

    for (const rules of [{}, only(site.name)]) {
      await sandbox.updateNetwork(rules);
      expect(await outcomes(sandbox, `http://${site.name}/a?b`, `https://${site.name}`)).toEqual([
        "reached",
        "reached",
      ]);
      expect(await exchange(sandbox, site.name, ECHO_PORT)).toBe("ping");
      expect(await outcomes(sandbox, `http://${closed.address}`)).toEqual(["refused"]);

      const plain = scheme === "http" ? `http://${site.name}/a?b` : `${site.name}:80`;
      expect(proxy.targets.splice(0)).toEqual([plain, `${site.name}:443`, `${site.name}:${ECHO_PORT}`]);
    }
    expect(await outcomes(sandbox, `https://${denied.name}`)).toEqual(["refused"]);
    await sandbox.updateNetwork({});
    expect((await curl(sandbox, "http://intranet/")).body).toContain("--proxy-except");
    expect(proxy.targets).toEqual([]);
    expect(network.dns.naming(site.name)).toEqual([]);
  },
);

test("private addresses and --proxy-except go direct", async ({ network, startServer }) => {
  const proxy = await startHttpProxy(network, network.host());
  const [inside, byName] = [
    await network.site({ range: "private" }),
    await network.site({ name: "a.direct.test" }),
  ];
  const [byAddress, other] = [await network.site(), await network.site()];
  const exceptions = ["--proxy-except", "*.direct.test", "--proxy-except", byAddress.address];
  const flags = ["--proxy", `http://${proxy.address}`, "--allow-private", inside.address, ...exceptions];
  const sandbox = await createOn(await startServer({ flags }));

  const urls = [inside, byName, byAddress, other].map(({ name }) => `https://${name}`);
  expect(await outcomes(sandbox, ...urls)).toEqual(urls.map(() => "reached"));

  expect(proxy.targets).toEqual([`${other.address}:443`]);
});

test.for(PROXIES)(
  "a $scheme proxy that says no is not gone around",
  async ({ scheme, start }, { network, startServer }) => {
    const proxy = await start(network, network.host(), { login: "ada:other" });
    const site = await network.site();
    const server = await startServer({ flags: ["--proxy", `${scheme}://${LOGIN_IN_URL}@${proxy.address}`] });

    const { status, body } = await curl(await createOn(server), `http://${site.name}`);

    expect(status).toBe(502);
    expect(body).toContain("proxy");
    expect(body + server.log()).not.toContain("hunter2");
    expect(site.connections).toEqual([]);
  },
);

test("each --extra-ca is trusted inside, beside the usual ones, and no other is", async ({
  network,
  startServer,
}) => {
  const [second, stranger] = [new Authority(network.folder), new Authority(network.folder)];
  await network.site({ name: "first-ca.test" });
  await network.site({ name: "second-ca.test", identity: second.issue("second-ca.test") });
  await network.site({ name: "stranger.test", identity: stranger.issue("stranger.test") });
  const sandbox = await createOn(await startServer({ flags: ["--extra-ca", second.path] }));

  for (const url of ["https://first-ca.test", "https://second-ca.test"]) {
    await sh(sandbox, `curl -fsS ${url} && sudo curl -fsS ${url} && wget -qO- ${url}`);
    await sh(sandbox, python(`import urllib.request\nurllib.request.urlopen("${url}")`));
    await node(sandbox, `await fetch("${url}")`);
  }
  expect(await curl(sandbox, "https://stranger.test")).toMatchObject({ exitCode: 60 });
  const count = 'import ssl\nprint(ssl.create_default_context().cert_store_stats()["x509_ca"])';
  expect(Number(await sh(sandbox, python(count)))).toBeGreaterThan(50);
});

test("a missing --extra-ca stops the server, and is named", async ({ startServer }) => {
  const { message } = await failureOf(startServer({ flags: ["--extra-ca", "/nowhere/ca.pem"] }));

  expect(message).toContain("/nowhere/ca.pem");
});

test("apt, npm and pip use the operator's private mirrors, if policy allows", async ({
  network,
  startServer,
}) => {
  const files = {
    ...aptArchive("/apt", ["trixie", "trixie-updates"]),
    ...aptArchive("/security", ["trixie-security"]),
    ...npmPackage("https://mirror.corp.test/npm", "greet-npm"),
    ...pipIndex("/pypi/simple"),
  };
  const mirror = await echoSite(network, {
    name: "mirror.corp.test",
    range: "private",
    handler: serveFiles(files),
  });
  await mirror.serveWeb(8081, "http");
  const mirrors = [
    "apt=http://mirror.corp.test/apt",
    "apt-security=https://mirror.corp.test/security",
    "npm=https://mirror.corp.test/npm",
    "pip=http://mirror.corp.test:8081/pypi/simple",
  ];
  const sandbox = await createOn(await startServer({ flags: mirrors.flatMap((each) => ["--mirror", each]) }));

  expect(await sh(sandbox, `${APT_INSTALL} && greet-apt`)).toBe("hello from apt");
  expect(await sh(sandbox, "npm install --global greet-npm >&2 && greet-npm")).toBe("hello from npm");
  expect(await sh(sandbox, "pip install greet >&2 && greet-pip")).toBe("hello from pip");
  expect(mirror.requests.map(({ url }) => url)).toContain("/security/dists/trixie-security/Release");
  expect(["debian.org", "npmjs.org", "pypi.org"].flatMap((name) => network.dns.naming(name))).toEqual([]);
  expect(await exchange(sandbox, mirror.name, ECHO_PORT)).toBe("");

  await sandbox.updateNetwork({ allowInternetAccess: false });
  expect(await outcomes(sandbox, "https://mirror.corp.test/npm/greet-npm")).toEqual(["refused"]);
});
