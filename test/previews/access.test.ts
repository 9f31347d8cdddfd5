import { once } from "node:events";
import { Sandbox } from "e2b";
import { expect } from "vitest";
import { accessTokenOf, createOn, test } from "../support/fixtures.ts";
import type { TestServer } from "../support/server.ts";
import { PORTS, startApp } from "./apps.ts";
import { doorOf, echoed, NAVIGATION, newLink, Preview, setAccess, type VisitOptions } from "./client.ts";

const PRIVATE = { network: { allowPublicTraffic: false } };

const withToken = (token: string | undefined) => ({ headers: { "e2b-traffic-access-token": token! } });

/** Opens an event stream and a WebSocket. */
async function stay(preview: Preview, search = "", options: VisitOptions = {}) {
  const events = await preview.open(`/events${search}`, options);
  expect(events.statusCode).toBe(200);
  const { socket } = await preview.webSocket(`/${search}`, options);
  const closings = [events.resume(), socket].map(
    (each) => new Promise((resolve) => each.on("close", resolve)),
  );
  return {
    ended: () => Promise.all(closings),
    isOpen: async () => String(await echoed(socket, "here")) === "here" && !events.destroyed,
  };
}

function setTeam(server: TestServer, team: string, allowPublicPreviews: boolean) {
  const operator = server.operatorOf(team);
  const headers = { ...operator, "X-API-Key": undefined };
  return server.api("PATCH", "/team", { headers, json: { allowPublicPreviews } });
}

test("a private preview needs its own sandbox's token", async ({ server, create }) => {
  const [sandbox, other] = [await create(PRIVATE), await create(PRIVATE)];
  const preview = Preview.of(server, await startApp(sandbox));
  const api = new Preview(doorOf(server), "localhost");
  const routing = { "E2b-Sandbox-Id": sandbox.sandboxId, "E2b-Sandbox-Port": "3000" };
  const admitted = withToken(sandbox.trafficAccessToken);
  const strangers: VisitOptions[] = [
    {},
    withToken(""),
    withToken(other.trafficAccessToken),
    { headers: { "X-Access-Token": accessTokenOf(other) } },
    { headers: { "X-API-Key": server.connection.apiKey } },
    { headers: NAVIGATION },
  ];

  for (const options of strangers) {
    expect(await preview.status("/", options)).toBe(403);
    expect(await api.status("/", { headers: { ...routing, ...options.headers } })).toBe(403);
    await expect(preview.webSocket("/", options)).rejects.toThrow("401");
  }
  expect(await Preview.of(server, sandbox, PORTS.closed).status()).toBe(403);
  expect(await preview.state(admitted)).toMatchObject({ requests: 0 });

  expect(await preview.visit("/", admitted)).toMatchObject({
    status: 200,
    headers: { "cache-control": "private" },
  });
  expect(await api.status("/", { headers: { ...routing, "X-Access-Token": accessTokenOf(sandbox) } })).toBe(
    200,
  );
  await preview.webSocket("/", admitted);
  expect((await Sandbox.connect(sandbox.sandboxId, server.sdk)).trafficAccessToken).toBe(
    sandbox.trafficAccessToken,
  );
  const asEnvd = { headers: { "X-Access-Token": sandbox.trafficAccessToken! } };
  expect(await Preview.of(server, sandbox, 49983).status("/envs", asEnvd)).toBe(401);
});

test("the app sees none of our tokens, and all of its own", async ({ server, create }) => {
  const sandbox = await create(PRIVATE);
  const preview = Preview.of(server, await startApp(sandbox));
  const { token, cookie } = await newLink(server, sandbox);
  const { apiKey, controlToken } = server.connection;
  const path = `/a?x=%20&glovebox_link=${token}&y`;
  const headers = {
    ...withToken(sandbox.trafficAccessToken).headers,
    "X-Access-Token": accessTokenOf(sandbox),
    "X-API-Key": apiKey,
    Authorization: `Bearer ${controlToken}`,
    "E2b-Sandbox-Id": sandbox.sandboxId,
    "E2b-Sandbox-Port": "3000",
    Cookie: `${cookie}; a=1; glovebox_link=${token}; b=2`,
    Referer: `http://${preview.host}/from?glovebox_link=${token}`,
  };
  const own = {
    "x-access-token": "mine_1",
    "x-api-key": `e2b_${"0".repeat(40)}`,
    authorization: "Bearer mine",
  };

  for (const seen of [
    (await preview.visit(path, { headers })).body,
    (await preview.webSocket(path, { headers })).seen,
  ]) {
    const secrets = [
      token,
      sandbox.trafficAccessToken!,
      accessTokenOf(sandbox),
      apiKey,
      controlToken,
      "e2b-",
    ];
    expect(secrets.filter((secret) => JSON.stringify(seen).toLowerCase().includes(secret))).toEqual([]);
    expect(seen).toMatchObject({
      url: "/a?x=%20&y",
      headers: { cookie: "a=1; b=2", referer: `http://${preview.host}/from` },
    });
  }
  const seen = (await preview.visit("/", { headers: { ...own, Cookie: cookie } })).body;
  expect(seen.headers).toMatchObject(own);
  expect(seen.headers).not.toHaveProperty("cookie");
  const events = await server.api("GET", `/sandboxes/${sandbox.sandboxId}/events`);
  expect(JSON.stringify(events.body) + server.log()).not.toContain(token.split(".")[1]);
});

test("a traffic token or a link's token in the wrong header is kept from the app", async ({
  server,
  create,
}) => {
  const sandbox = await create(PRIVATE);
  const preview = Preview.of(server, await startApp(sandbox));
  const [link, toOtherPort] = [await newLink(server, sandbox), await newLink(server, sandbox, { port: 80 })];
  const timesSeen = async (token: string) => {
    const headers = { Authorization: `Bearer ${token}`, "X-Access-Token": token, "X-API-Key": token };
    const { body } = await preview.visit(`/${link.search}`, { headers });
    return body.rawHeaders.filter((value: string) => value.includes(token)).length;
  };

  const signIn = (await server.api("POST", "/sessions/links", { json: {} })).body.path.split("=")[1];

  for (const token of [sandbox.trafficAccessToken!, link.token, toOtherPort.token, signIn])
    expect(await timesSeen(token), token).toBe(0);
  expect(await timesSeen("f".repeat(64))).toBe(3);
});

test("a link opens one port of one sandbox", async ({ server, create }) => {
  const [sandbox, other] = [await create(PRIVATE), await create(PRIVATE)];
  const preview = Preview.of(server, await startApp(sandbox));

  const { view, url, search, token } = await newLink(server, sandbox);

  expect(url).toBe(`http://${sandbox.getHost(3000)}/${search}`);
  expect(Date.parse(view.expiresAt) - Date.now()).toBeCloseTo(3600_000, -6);
  expect((await server.api("GET", `/sandboxes/${sandbox.sandboxId}/links`)).body).toEqual([view]);
  const direct = await preview.visit(`/any/path${search}`);
  expect([direct.status, direct.headers["set-cookie"]]).toEqual([200, undefined]);
  await preview.webSocket(`/${search}`, { headers: NAVIGATION });
  expect(await Preview.of(server, sandbox, PORTS.ipv6).status(`/${search}`)).toBe(403);
  expect(await Preview.of(server, other).status(`/${search}`)).toBe(403);
  const flipped = token.slice(0, -1) + (token.endsWith("0") ? "1" : "0");
  for (const forged of ["", view.linkID, `${view.linkID}.`, flipped, `${token}0`])
    expect(await preview.status(`/?glovebox_link=${forged}`)).toBe(403);
});

test("a browser trades a link for a cookie, and stays on the origin", async ({ server, create }) => {
  const sandbox = await create(PRIVATE);
  const preview = Preview.of(server, sandbox);
  const { search, token } = await newLink(server, sandbox);

  const { status, headers } = await preview.visit(`/a${search}&b=1`, { headers: NAVIGATION });

  expect([status, headers.location, headers["cache-control"]]).toEqual([302, "/a?b=1", "no-store"]);
  expect(headers["set-cookie"]!.map((cookie) => cookie.replace(/Max-Age=3\d{3}/, "Max-Age"))).toEqual([
    `__Host-glovebox_link=${token}; Path=/; Max-Age; HttpOnly; Secure; SameSite=None; Partitioned`,
    `glovebox_link=${token}; Path=/; Max-Age; HttpOnly; SameSite=Lax`,
  ]);
  for (const path of ["/", "//a.test/", "/\\a.test/", "///a.test", "/.//a.test", "/@a.test"]) {
    const { location } = (await preview.visit(path + search, { headers: { Accept: "text/html" } })).headers;
    const origin = `http://${preview.host}`;
    expect(new URL(location!, origin).href, path).toBe(new URL(origin + path).href);
  }
});

test("a form that posts to a link is redirected, and other clients' posts are not", async ({
  server,
  create,
}) => {
  const sandbox = await create(PRIVATE);
  const preview = Preview.of(server, await startApp(sandbox));
  const { search, cookie } = await newLink(server, sandbox);
  const post = (headers: Record<string, string>) =>
    preview.visit(`/a${search}&b=1`, { method: "POST", headers, body: "c=2" });
  const origin = { Origin: `http://${preview.host}` };

  for (const form of [NAVIGATION, { ...origin, Accept: "text/html" }]) {
    const { status, headers } = await post(form);
    expect([status, headers.location]).toEqual([307, "/a?b=1"]);
    expect(headers["set-cookie"]![0]).toContain(cookie);
  }
  for (const other of [
    origin,
    { Accept: "text/html" },
    { ...NAVIGATION, ...origin, "Sec-Fetch-Mode": "cors" },
  ])
    expect((await post(other)).body).toMatchObject({ url: "/a?b=1", body: "c=2" });
});

test("the cookie counts for its own origin, and for others' navigations", async ({ server, create }) => {
  const sandbox = await create(PRIVATE);
  const preview = Preview.of(server, await startApp(sandbox));
  const { cookie } = await newLink(server, sandbox);
  const [own, sibling] = [`http://${preview.host}`, `http://${sandbox.getHost(3001)}`];
  const cases: [string, Record<string, string>, number][] = [
    ["POST", {}, 200],
    ["POST", { Origin: own }, 200],
    ["POST", { Origin: "null", "Sec-Fetch-Site": "same-origin" }, 200],
    ["GET", NAVIGATION, 200],
    ["POST", NAVIGATION, 403],
    ["POST", { Origin: sibling }, 403],
    ["POST", { Origin: "null" }, 403],
    ["GET", { Origin: sibling, Accept: "text/html" }, 403],
    ["GET", { "Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors" }, 403],
    ["GET", { Referer: `${own}/page?a=b` }, 200],
    ["GET", { Referer: `${sibling}/`, Accept: "text/html" }, 200],
    ["GET", { Referer: `${sibling}/` }, 403],
    ["GET", { Referer: `${sibling}/${own}` }, 403],
  ];

  for (const [method, headers, status] of cases) {
    const options = { method, headers: { ...headers, Cookie: `glovebox_link=tossed; ${cookie}` } };
    expect(await preview.status("/", options), `${method} ${JSON.stringify(headers)}`).toBe(status);
  }
  await preview.webSocket("/", { headers: { Cookie: cookie, Origin: own } });
  await expect(preview.webSocket("/", { headers: { Cookie: cookie, Origin: sibling } })).rejects.toThrow(
    "401",
  );
  const routed = { "E2b-Sandbox-Id": sandbox.sandboxId, "E2b-Sandbox-Port": "3000", Cookie: cookie };
  expect(await new Preview(preview.door, "localhost").status("/", { headers: routed })).toBe(403);
});

test("revoking a link ends what it let in, and nothing else", async ({ server, create }) => {
  const sandbox = await create(PRIVATE);
  const preview = Preview.of(server, await startApp(sandbox));
  const [revoked, kept] = [await newLink(server, sandbox), await newLink(server, sandbox)];
  const byUrl = await stay(preview, revoked.search);
  const byCookie = await stay(preview, "", { headers: { Cookie: revoked.cookie } });
  const byOtherLink = await stay(preview, kept.search);
  const unanswered = preview.status(`/hold${revoked.search}`);
  const state = async () => (await preview.visit(`/state${kept.search}`)).body;
  await expect.poll(state).toMatchObject({ open: 7 });

  expect((await revoked.revoke()).status).toBe(204);

  expect(await preview.status(`/${revoked.search}`)).toBe(403);
  await Promise.all([byUrl.ended(), byCookie.ended()]);
  expect([await unanswered, await byOtherLink.isOpen()]).toEqual([403, true]);
  await expect.poll(state).toMatchObject({ open: 2 });
  expect((await revoked.revoke()).status).toBe(404);
});

test("a link's expiry ends what it let in", async ({ server, create }) => {
  const sandbox = await create();
  const preview = Preview.of(server, await startApp(sandbox));
  const { search, view } = await newLink(server, sandbox, { port: 3000, expiresIn: 3 });
  // Entering while it is public works however slow the machine is.
  const visit = await stay(preview, search);

  await setAccess(server, sandbox, { allowPublicTraffic: false });

  await visit.ended();
  expect(Date.now()).toBeGreaterThanOrEqual(Date.parse(view.expiresAt));
  expect(await preview.status(`/${search}`)).toBe(403);
  expect((await server.api("GET", `/sandboxes/${sandbox.sandboxId}/links`)).body).toEqual([]);
});

test("making a preview private ends the visits that had no token", async ({ server, sandbox }) => {
  const preview = Preview.of(server, await startApp(sandbox));
  const stranger = await stay(preview);
  const owner = await stay(preview, "", { headers: { "X-Access-Token": accessTokenOf(sandbox) } });

  const { body } = await setAccess(server, sandbox, { allowPublicTraffic: false });

  expect(await preview.status()).toBe(403);
  await stranger.ended();
  expect(await owner.isOpen()).toBe(true);
  expect(await preview.status("/", withToken(body.trafficAccessToken))).toBe(200);
  expect((await setAccess(server, sandbox, { allowIn: null })).body).toEqual(body);
  expect((await setAccess(server, sandbox, { allowPublicTraffic: true })).body).toEqual({
    allowPublicTraffic: true,
  });
  expect(await preview.status()).toBe(200);
});

test("allowIn admits only its addresses, whatever they claim or hold", async ({ server, create }) => {
  const sandbox = await create({ metadata: { "glovebox.allowIn": "127.0.1.0/24,127.0.0.9:3001" } });
  const preview = Preview.of(server, await startApp(sandbox));
  const claims = { "X-Forwarded-For": "127.0.1.1", "X-Real-IP": "127.0.1.1", Forwarded: "for=127.0.1.1" };

  const refused = await preview.visit("/", {
    headers: { ...claims, "X-Access-Token": accessTokenOf(sandbox) },
  });
  const seen = (
    await preview.visit("/", { from: "127.0.1.7", headers: { ...claims, "X-Forwarded-Proto": "https" } })
  ).body;

  expect(refused).toMatchObject({
    status: 403,
    body: { message: expect.stringMatching(/127\.0\.0\.1.*allowIn/) },
  });
  expect(seen.headers).toMatchObject({ "x-forwarded-for": "127.0.1.7", "x-forwarded-proto": "http" });
  expect(JSON.stringify(seen)).not.toContain("127.0.1.1");
  expect(await preview.status("/", { from: "127.0.0.9" })).toBe(403);
  expect(await Preview.of(server, sandbox, PORTS.ipv6).status("/", { from: "127.0.0.9" })).toBe(200);

  const [leaving, staying] = [
    await stay(preview, "", { from: "127.0.1.7" }),
    await stay(preview, "", { from: "127.0.1.8" }),
  ];
  expect((await setAccess(server, sandbox, { allowIn: ["127.0.1.8"] })).body.allowIn).toEqual(["127.0.1.8"]);
  await leaving.ended();
  expect(await staying.isOpen()).toBe(true);
  await setAccess(server, sandbox, { allowIn: [] });
  await staying.ended();
  await setAccess(server, sandbox, { allowIn: null });
  expect(await preview.status()).toBe(200);
});

test("only a trusted proxy's account of the visitor is believed", async ({ startServer }) => {
  const server = await startServer({ flags: ["--trust-proxy", "127.0.2.0/24"] });
  const sandbox = await createOn(server, { metadata: { "glovebox.allowIn": "192.0.2.1,2001:db8::/32" } });
  const preview = Preview.of(server, await startApp(sandbox));
  const through = (chain: string, from = "127.0.2.1") => ({
    from,
    headers: { "X-Forwarded-For": chain, "X-Forwarded-Proto": "https", "X-Forwarded-Host": "outer.test" },
  });

  expect(
    (await preview.visit("/", through("198.51.100.1, 192.0.2.1, 127.0.2.2"))).body.headers,
  ).toMatchObject({
    "x-forwarded-for": "192.0.2.1",
    "x-forwarded-proto": "https",
    "x-forwarded-host": "outer.test",
  });
  for (const chain of ["192.0.2.1:5000", "::ffff:192.0.2.1", "2001:db8::1", "[2001:db8::1]:5000"])
    expect(await preview.status("/", through(chain)), chain).toBe(200);
  for (const chain of ["192.0.2.1, 198.51.100.1", "192.0.2.1, unknown", ""])
    expect(await preview.status("/", through(chain)), chain).toBe(403);
  expect(await preview.status("/", through("192.0.2.1", "127.0.0.1"))).toBe(403);
});

test("a team that forbids public previews has none, from that moment", async ({
  server,
  sandbox: bystander,
}) => {
  const apiKey = await server.addTeam("strict");
  const sandbox = await createOn(server, { apiKey });
  const preview = Preview.of(server, await startApp(sandbox));
  const visit = await stay(preview);

  expect((await setTeam(server, "strict", false)).status).toBe(200);

  expect(await preview.status()).toBe(403);
  await visit.ended();
  const { trafficAccessToken } = await Sandbox.connect(sandbox.sandboxId, { ...server.sdk, apiKey });
  expect(await preview.status("/", withToken(trafficAccessToken))).toBe(200);
  const opening = { headers: { "X-API-Key": apiKey }, json: { allowPublicTraffic: true } };
  expect((await server.api("PATCH", `/sandboxes/${sandbox.sandboxId}/previews`, opening)).status).toBe(403);
  await expect(createOn(server, { apiKey, network: { allowPublicTraffic: true } })).rejects.toThrow(/public/);
  const later = await createOn(server, { apiKey });
  expect(await Preview.of(server, later).status()).toBe(403);
  expect(await Preview.of(server, later).status("/", withToken(later.trafficAccessToken))).toBe(502);
  expect(await Preview.of(server, bystander).status()).toBe(502);

  await setTeam(server, "strict", true);
  expect(await preview.status()).toBe(200);
  await Promise.all([sandbox.kill(), later.kill()]);
});

test("the routes refuse bad input, other teams and too many links", async ({ server, sandbox }) => {
  const base = `/sandboxes/${sandbox.sandboxId}`;
  const { view } = await newLink(server, sandbox);
  const stranger = await server.addTeam("stranger");

  for (const json of [
    {},
    { port: 0 },
    { port: 65536 },
    { port: 49983 },
    { port: 80, expiresIn: 0 },
    { port: 80, ttl: 1 },
  ])
    expect((await server.api("POST", `${base}/links`, { json })).status, JSON.stringify(json)).toBe(400);
  for (const rule of ["10.0.0.0/33", "example.com", ""]) {
    expect(await setAccess(server, sandbox, { allowIn: [rule] })).toMatchObject({
      status: 400,
      body: { message: expect.stringContaining(`"${rule}"`) },
    });
  }
  for (const [method, path, json] of [
    ["PATCH", "/previews", {}],
    ["POST", "/links", { port: 80 }],
    ["GET", "/links"],
    ["DELETE", `/links/${view.linkID}`],
    ["GET", "/ports/80/tunnel"],
  ] as const) {
    const statusWith = async (key?: string) =>
      (await server.api(method, base + path, { json, headers: { "X-API-Key": key } })).status;
    expect([await statusWith(stranger), await statusWith()], path).toEqual([404, 401]);
  }

  const replies = await Promise.all(
    Array.from({ length: 101 }, () => server.api("POST", `${base}/links`, { json: { port: 80 } })),
  );
  expect(replies.filter(({ status }) => status === 429)).toHaveLength(2);
  expect((await server.api("GET", `${base}/links`)).body).toHaveLength(100);
});

test("open connections do not hold up a stop, and access is the same after it", async ({ startServer }) => {
  const server = await startServer();
  const sandbox = await createOn(server, PRIVATE);
  const preview = Preview.of(server, await startApp(sandbox));
  const [kept, revoked] = [await newLink(server, sandbox), await newLink(server, sandbox)];
  await revoked.revoke();
  const visit = await stay(preview, kept.search);
  const tunnel = preview.raw(
    `GET /sandboxes/${sandbox.sandboxId}/ports/${PORTS.echo}/tunnel HTTP/1.1\r\nHost: localhost\r\n` +
      `X-API-Key: ${server.connection.apiKey}\r\nConnection: Upgrade\r\nUpgrade: glovebox-tcp\r\n\r\n`,
  );
  expect(String((await once(tunnel, "data"))[0])).toMatch(/^HTTP\/1.1 101/);

  await server.stop();
  await visit.ended();
  await server.restart();

  expect([await preview.status(), await preview.status(`/${revoked.search}`)]).toEqual([403, 403]);
  expect(await preview.status(`/${kept.search}`)).toBe(200);
  await expect.poll(() => preview.state(withToken(sandbox.trafficAccessToken))).toMatchObject({ open: 0 });
});
