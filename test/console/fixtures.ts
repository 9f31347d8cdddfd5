/** One Chromium and one page for the file, since each takes a while to start. A test fails if it strays: see `watch`. */
import { chromium, type Locator, type Page } from "playwright-core";
import { expect } from "vitest";
import { MockDriver } from "../gpu/mock-driver/driver.ts";
import { test as base } from "../network/harness/fixtures.ts";
import { confinedTo } from "../previews/browser.ts";
import { findProgram } from "../previews/programs.ts";
import { PATIENCE_MS } from "../support/deadlines.ts";
import type { TestServer } from "../support/server.ts";
import { newTeam, type Team } from "../support/teams.ts";

export const WINDOW = { width: 1280, height: 800 };

interface Fixtures {
  sharedServer: TestServer;
  launched: { page?: Page; strays: string[] };
  page: Page;
  team: Team;
  /** Signs in with a link, as the team's admin unless another key is given, and goes to a path under /console. */
  open: (path?: string, apiKey?: string) => Promise<void>;
}

/** Gathers requests to other origins, uncaught errors, and complaints such as the content policy's. */
function watch(page: Page, origin: string, strays: string[]): void {
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== origin) strays.push(`asked for ${request.url()}`);
  });
  page.on("pageerror", (error) => strays.push(String(error.stack)));
  page.on("dialog", (dialog) => {
    strays.push(`opened a dialog: ${dialog.message()}`);
    void dialog.dismiss();
  });
  page.on("console", (message) => {
    // Chromium logs each refusal by the API, which tests cause on purpose.
    const isRefusal = message.text().startsWith("Failed to load resource");
    if (message.type() === "error" && !isRefusal) strays.push(message.text());
  });
}

async function launch(executablePath: string, origin: string): Promise<Page> {
  const { hostname, port } = new URL(origin);
  const browser = await chromium.launch({ executablePath, args: confinedTo({ [hostname]: Number(port) }) });
  const context = await browser.newContext({ viewport: WINDOW, locale: "en-GB" });
  context.setDefaultTimeout(PATIENCE_MS);
  return context.newPage();
}

async function reset(page: Page, origin: string): Promise<void> {
  for (const other of page.context().pages()) if (other !== page) await other.close();
  // A document of the same origin, in which nothing runs.
  await page.goto(`${origin}/health`);
  await page.evaluate(() => [localStorage.clear(), sessionStorage.clear()]);
  await page.setViewportSize(WINDOW);
  await page.emulateMedia({ colorScheme: "light" });
}

export const test = base.extend<Fixtures>({
  // It has one card, which is in quarantine.
  sharedServer: [
    async ({ network }, use) => {
      const driver = new MockDriver();
      driver.cards[0]!.set({ fault: "deaf" });
      const server = await network.startServer({ flags: driver.flags("0") });
      await use(server);
      await server.dispose();
      driver.remove();
    },
    { scope: "file" },
  ],

  launched: [
    // oxlint-disable-next-line no-empty-pattern -- Vitest reads a fixture's needs from this pattern.
    async ({}, use) => {
      const launched: Fixtures["launched"] = { strays: [] };
      await use(launched);
      await launched.page?.context().browser()!.close();
    },
    { scope: "file" },
  ],

  page: async ({ launched, server, skip }, use) => {
    if (!launched.page) {
      launched.page = await launch(findProgram("chromium", skip), server.url);
      watch(launched.page, server.url, launched.strays);
    }
    await use(launched.page);
    await reset(launched.page, server.url);
    expect(launched.strays.splice(0)).toEqual([]);
  },

  team: async ({ server }, use) => use(await newTeam(server)),

  open: ({ page, server, team }, use) =>
    use(async (path = "/", apiKey = team.apiKey) => {
      const { body } = await server.api("POST", "/sessions/links", { headers: { "X-API-Key": apiKey } });
      await follow(page, server.url + body.path.replace("/#", `${path}#`));
    }),
});

export async function follow(page: Page, link: string): Promise<void> {
  await page.goto(link);
  await button(page, "Sign out").waitFor();
}

export async function operatorLink(server: TestServer, team: string): Promise<string> {
  const headers = server.operatorOf(team);
  return server.url + (await server.api("POST", "/sessions/links", { headers })).body.path;
}

export function button(within: Page | Locator, name: string): Locator {
  return within.getByRole("button", { name, exact: true });
}

export function link(within: Page | Locator, name: string): Locator {
  return within.getByRole("link", { name, exact: true });
}

/** Presses a button, fills in the dialog that it opens, and sends that. */
export async function ask(page: Page, name: string, fields: Record<string, string> = {}): Promise<Locator> {
  await button(page, name).first().click();
  const dialog = page.getByRole("dialog");
  for (const [label, value] of Object.entries(fields))
    await dialog.getByLabel(label, { exact: true }).fill(value);
  await dialog.locator("form button:not([type])").click();
  return dialog;
}

/** Has the page ask the server now, as it does when its tab comes into sight, and not at its next poll. */
export async function hurry(page: Page): Promise<void> {
  await page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
}

export async function screenText(page: Page): Promise<string> {
  return (await page.locator(".xterm-rows").innerText()).replaceAll("\u00a0", " ");
}

export function untilScreen(page: Page) {
  return expect.poll(() => screenText(page));
}

export async function openTerminal(page: Page): Promise<void> {
  await button(page, "Open a terminal").click();
  await untilScreen(page).toMatch(/\$ ?\s*$/);
}

export async function type(page: Page, line: string): Promise<void> {
  await page.keyboard.insertText(line);
  await page.keyboard.press("Enter");
}
