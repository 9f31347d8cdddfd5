import { once } from "node:events";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished } from "vitest";
import { createOn, test } from "../support/fixtures.ts";
import { startApp, startVite, VITE_PORT } from "./apps.ts";
import { expectHotReload, openBrowser } from "./browser.ts";
import { DOMAIN, makeCertificate, tlsFlags } from "./certificates.ts";
import { doorOf, newLink, Preview, setAccess, tlsDoorOf } from "./client.ts";

/** An app builder's site, whose page frames the URL in its query. */
async function startBuilder({ cert, key }: { cert: string; key: string }): Promise<number> {
  const server = createServer({ cert, key }, (request, response) => {
    const source = new URLSearchParams(request.url!.slice(1)).get("src");
    response.setHeader("Content-Type", "text/html").end(`<!doctype html><iframe src="${source}"></iframe>`);
  });
  onTestFinished(() => server.close().closeAllConnections());
  await once(server.listen(0, "127.0.0.1"), "listening");
  return (server.address() as AddressInfo).port;
}

test("on localhost, the retry page becomes a Vite app with hot reload", async ({ server, sandbox, skip }) => {
  const page = await (await openBrowser(skip)).newPage();
  const origin = `http://${sandbox.getHost(VITE_PORT)}`;

  expect((await page.goto(`${origin}/#route`))!.status()).toBe(502);
  await page.getByText("port is not open").waitFor();
  await startVite(sandbox);
  await expectHotReload(page, sandbox, "public");

  await page.goto("about:blank");
  await setAccess(server, sandbox, { allowPublicTraffic: false });
  expect((await page.goto(origin))!.status()).toBe(403);
  await page.goto((await newLink(server, sandbox, { port: VITE_PORT })).url);
  expect(page.url()).toBe(`${origin}/`);
  await expectHotReload(page, sandbox, "signed");
  expect(await page.evaluate("document.cookie")).toBe("");
});

test("Vite hot-reloads in another site's HTTPS frame, public or signed", async ({ startServer, skip }) => {
  const certificate = makeCertificate();
  const server = await startServer({ flags: tlsFlags(certificate) });
  const browser = await openBrowser(skip, {
    [`*.${DOMAIN}`]: tlsDoorOf(server, certificate.cert).port,
    "builder.test": await startBuilder(certificate),
  });
  const sandbox = await createOn(server, { network: { maskRequestHost: "localhost:${PORT}" } });
  await startVite(sandbox);
  const page = await browser.newPage();
  const frame = page.frameLocator("iframe");
  const embed = (url: string) => page.goto(`https://builder.test/?src=${encodeURIComponent(url)}`);
  const origin = `https://${sandbox.getHost(VITE_PORT)}`;
  const refusal = frame.getByText("This preview is private");

  await embed(origin);
  await expectHotReload(frame, sandbox, "public");
  const thirdPartyCookie = 'document.cookie = "a=1; Secure; SameSite=None"; document.cookie';
  expect(await page.frames()[1].evaluate(thirdPartyCookie)).toBe("");

  await page.goto("about:blank");
  await setAccess(server, sandbox, { allowPublicTraffic: false });
  await embed(origin);
  await refusal.waitFor();
  const link = await newLink(server, sandbox, { port: VITE_PORT });
  await embed(link.url);
  await expectHotReload(frame, sandbox, "signed");
  expect((await (await browser.newPage()).goto(origin))!.status()).toBe(403);

  await link.revoke();
  await embed(origin);
  await refusal.waitFor();
});

test("another sandbox's page cannot use a visitor's link", async ({ startServer, skip }) => {
  const certificate = makeCertificate();
  const server = await startServer({ flags: tlsFlags(certificate) });
  const browser = await openBrowser(skip, { [`*.${DOMAIN}`]: tlsDoorOf(server, certificate.cert).port });
  const sandbox = await startApp(await createOn(server, { network: { allowPublicTraffic: false } }));
  const other = await startApp(await createOn(server));
  const link = await newLink(server, sandbox);
  const host = sandbox.getHost(3000);
  const page = await browser.newPage();
  const attempts = `(async () => {
    for (const method of ["GET", "POST"])
      await fetch("https://${host}/counted", { method, mode: "no-cors", credentials: "include" }).catch(() => {});
    const socket = new WebSocket("wss://${host}/");
    return new Promise((resolve) => (socket.onopen = socket.onerror = ({ type }) => resolve(type)));
  })()`;
  const state = () => Preview.of(server, sandbox).state({ headers: { Cookie: link.cookie } });

  await page.goto(`https://${host}/page${link.search}`);
  expect(await page.evaluate(attempts)).toBe("open");
  expect(await state()).toMatchObject({ requests: 2 });

  await page.goto(`https://${other.getHost(3000)}/page`);
  expect(await page.evaluate(attempts)).toBe("error");
  expect(await state()).toMatchObject({ requests: 2 });
});

test("a link works over plain HTTP under any domain, and its cookie does not count for another sandbox's images", async ({
  startServer,
  skip,
}) => {
  const server = await startServer({ flags: ["--domain", `http://${DOMAIN}`] });
  const page = await (await openBrowser(skip, { [`*.${DOMAIN}`]: doorOf(server).port })).newPage();
  const sandbox = await startApp(await createOn(server, { network: { allowPublicTraffic: false } }));
  const other = await startApp(await createOn(server));
  const link = await newLink(server, sandbox);
  const loadImage = `new Promise((onerror) =>
    Object.assign(new Image(), { onerror, src: "http://${sandbox.getHost(3000)}/counted" }))`;

  for (const url of [link.url.replace("/?", "/page?"), `http://${other.getHost(3000)}/page`]) {
    await page.goto(url);
    await page.evaluate(loadImage);
  }

  const state = await Preview.of(server, sandbox).state({ headers: { Cookie: link.cookie } });
  expect(state).toMatchObject({ requests: 1 });

  await page.context().clearCookies();
  await page.goto(link.url.replace("/?", "//builder.test/?"));
  expect(page.url()).toBe(`http://${sandbox.getHost(3000)}//builder.test/`);
  expect(await page.evaluate('fetch("/", { method: "POST" }).then(({ status }) => status)')).toBe(200);
});
