/** `@e2b/desktop` on the built-in template. A desktop and a browser are costly to start, so the tests share one. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Sandbox } from "@e2b/desktop";
import { expect } from "vitest";
import { networkTest } from "../network/harness/fixtures.ts";
import { openBrowser } from "../previews/browser.ts";
import { DOMAIN, tlsFlags } from "../previews/certificates.ts";
import { tlsDoorOf } from "../previews/client.ts";
import { PATIENCE_MS, scaled, until } from "../support/deadlines.ts";
import { attempt, sh } from "../support/shell.ts";
import { eventsOf, PAGE_TITLE, PAGE_URL, servePage } from "./page.ts";

const [WIDTH, HEIGHT] = [800, 600];
/** Each look starts a few processes. */
const SLOWLY = { interval: 250, timeout: 2 * PATIENCE_MS };

const test = networkTest(async (network) => {
  const { cert, key } = network.authority.issue(`*.${DOMAIN}`);
  const [certPath, keyPath] = [join(network.folder, "previews.pem"), join(network.folder, "previews.key")];
  writeFileSync(certPath, cert);
  writeFileSync(keyPath, key);
  const tlsPort = String(await network.machine.publishPort());
  return { pool: 0, flags: [...tlsFlags({ certPath, keyPath }), "--tls-port", tlsPort] };
}).extend<{ desktop: Sandbox }>({
  desktop: [
    async ({ sharedServer }, use) => {
      const resolution: [number, number] = [WIDTH, HEIGHT];
      await use(await Sandbox.create({ ...sharedServer.sdk, timeoutMs: scaled(900_000), resolution }));
    },
    { scope: "file" },
  ],
});

/** Waits until the window that has the keyboard is the one with this title. */
async function focusOn(desktop: Sandbox, title: string): Promise<string> {
  const titleInFocus = async () => (await attempt(desktop, "xdotool getwindowfocus getwindowname")).stdout;
  await expect.poll(titleInFocus, SLOWLY).toContain(title);
  return desktop.getCurrentWindowId();
}

async function close(desktop: Sandbox, windowId: string): Promise<void> {
  await desktop.press(["alt", "f4"]);
  await until("the window to close", async () => (await attempt(desktop, `xprop -id ${windowId}`)).exitCode);
}

test("a desktop has the screen, the memory and the pointer that it should", async ({ desktop }) => {
  await desktop.moveMouse(123, 456);
  const png = Buffer.from(await desktop.screenshot());

  expect(await desktop.getInfo()).toMatchObject({ templateId: "desktop", memoryMB: 2048 });
  expect(await desktop.getScreenSize()).toEqual({ width: WIDTH, height: HEIGHT });
  expect(await desktop.getCursorPosition()).toEqual({ x: 123, y: 456 });
  expect([png.toString("latin1", 1, 4), png.readUInt32BE(16), png.readUInt32BE(20)]).toEqual([
    "PNG",
    WIDTH,
    HEIGHT,
  ]);
  // The first screenshot waits for these.
  for (const part of ["xfdesktop", "xfce4-panel"])
    expect(await desktop.getApplicationWindows(part)).toHaveLength(1);
});

test("what is typed into the terminal runs", async ({ desktop }) => {
  await desktop.launch("xfce4-terminal");
  const id = await focusOn(desktop, "Terminal");

  await desktop.write(`echo "it's $((6 * 7))" > typed`, { chunkSize: 25, delayInMs: 10 });
  await desktop.press("enter");

  await expect.poll(() => sh(desktop, "cat typed"), SLOWLY).toBe("it's 42");
  expect(await desktop.getApplicationWindows("xfce4-terminal")).toEqual([id]);
  await close(desktop, id);
});

test("a text file opens in the editor, which saves it", async ({ desktop }) => {
  await desktop.files.write("notes.txt", "world\n");
  await desktop.open("notes.txt");
  const id = await focusOn(desktop, "notes.txt");

  await desktop.write("hello ");
  await desktop.press(["ctrl", "s"]);

  await expect.poll(() => desktop.files.read("notes.txt"), SLOWLY).toBe("hello world\n");
  expect(await desktop.getWindowTitle(id)).toContain("Mousepad");
  // What the SDK starts has joined the session's bus.
  expect(await sh(desktop, "pgrep -c -x dbus-daemon")).toBe("1");
  await close(desktop, id);
});

test("a page in the browser gets every click and key", async ({ desktop }) => {
  await servePage(desktop);
  await desktop.launch("google-chrome", PAGE_URL);
  const id = await focusOn(desktop, PAGE_TITLE);
  expect(await desktop.getApplicationWindows("google-chrome")).toEqual([id]);
  // Chromium drops input until it has drawn the page.
  await desktop.moveMouse(100, 300);
  await expect.poll(() => desktop.scroll("up").then(() => eventsOf(desktop)), SLOWLY).toContain("wheel up");

  await desktop.leftClick(200, 300);
  await desktop.rightClick(300, 310);
  await desktop.middleClick(400, 320);
  await desktop.doubleClick(500, 330);
  await desktop.drag([100, 400], [600, 450]);
  await desktop.scroll("down");
  await desktop.write("Hi, $you!?");
  await desktop.press("backspace");
  await desktop.press("enter");

  await expect.poll(() => eventsOf(desktop), SLOWLY).toContain('text "Hi, $you!\\n"');
  const events = await eventsOf(desktop);
  const click = (where: string) => [`mousedown ${where}`, `mouseup ${where}`];
  expect(events.filter((line) => /^(mouse|dbl)/.test(line))).toEqual([
    ...["0 200 300", "2 300 310", "1 400 320", "0 500 330", "0 500 330"].flatMap(click),
    "dblclick 0 500 330",
    "mousedown 0 100 400",
    "mouseup 0 600 450",
  ]);
  expect(events).toContain("wheel down");
});

test("the live view shows the screen and takes keys, with the right password only", async ({
  desktop,
  server,
  skip,
}) => {
  const browser = await openBrowser(skip, { [`*.${DOMAIN}`]: tlsDoorOf(server, "").port });
  const page = browser.pages()[0]!;
  await page.setViewportSize({ width: WIDTH / 2, height: HEIGHT / 2 });
  await desktop.stream.start({ requireAuth: true });

  await page.goto(desktop.stream.getUrl({ authKey: "mistaken" }));
  await page.locator("#noVNC_status", { hasText: "password check failed" }).waitFor({ state: "attached" });
  await page.goto(desktop.stream.getUrl({ authKey: desktop.stream.getAuthKey() }));

  const colour = `document.querySelector("canvas")?.getContext("2d").getImageData(400, 500, 1, 1).data.map((value) => value >> 7).join()`;
  await expect.poll(() => page.evaluate(colour), SLOWLY).toBe("1,0,1,1");
  await page.locator("canvas").click();
  await page.keyboard.type("remote");
  await expect.poll(async () => (await eventsOf(desktop)).at(-1), SLOWLY).toContain("remote");

  // As if it had hung.
  await sh(desktop, "pkill -STOP -x x11vnc");
  await desktop.stream.stop();
  await expect
    .poll(async () => (await attempt(desktop, "pgrep -l 'x11vnc|websockify'")).stdout, SLOWLY)
    .toBe("");
});

test("the browser opens an HTTPS site whose requests the gate rewrites", async ({ desktop, network }) => {
  const site = await network.site({
    handler: (request, response) =>
      response
        .writeHead(200, { "Content-Type": "text/html" })
        .end(`<title>Seen ${String(request.headers["x-added"])}</title>`),
  });
  await desktop.updateNetwork({
    rules: { [site.name]: [{ transform: { headers: { "X-Added": "by the gate" } } }] },
  });

  await desktop.open(`https://${site.name}/one`);
  await focusOn(desktop, "Seen by the gate");
  await desktop.launch("firefox", `https://${site.name}/two`);

  await expect.poll(() => site.requests.map(({ url }) => url)).toContain("/two");
});

test("the build left nothing of the host's, and apt can go on from it", async ({ desktop }) => {
  const leftOver =
    "find /var/log /var/cache/apt /var/lib/apt/lists /usr/sbin/policy-rc.d -type f -size +0 2> /dev/null";

  expect((await attempt(desktop, leftOver)).stdout).toBe("");
  expect(await sh(desktop, "ls /etc/apt/sources.list.d; sudo dpkg --audit")).toBe("debian.sources");
});
