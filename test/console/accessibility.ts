/** Holds every page to axe's rules. */
import axe from "axe-core";
import type { Page } from "playwright-core";
import { IS_LONG_RUN } from "../support/seeds.ts";
import { WINDOW } from "./fixtures.ts";
import { tour } from "./scene.ts";

/** A sandbox chooses its own colours. */
const CHECKED = { exclude: [".xterm-rows"] };
const THEMES = ["light", "dark"] as const;

/** The pages take turns at the themes. In the longer run each has both, and a narrow window too. */
export async function problemsOnTour(page: Page): Promise<string[]> {
  await page.evaluate(axe.source);
  const problems: string[] = [];
  let count = 0;
  await tour(page, async (name) => {
    for (const colorScheme of IS_LONG_RUN ? THEMES : [THEMES[count++ % 2]]) {
      await page.emulateMedia({ colorScheme });
      await page.locator(`html[data-theme=${colorScheme}]`).waitFor();
      const found = await page.evaluate(
        async (context) => (await globalThis.axe.run(context, { resultTypes: ["violations"] })).violations,
        CHECKED,
      );
      for (const { id, nodes } of found)
        problems.push(`${name}, ${colorScheme}: ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
    }
    if (!IS_LONG_RUN) return;
    await page.setViewportSize({ ...WINDOW, width: 360 });
    if (await page.evaluate(() => document.documentElement.scrollWidth > innerWidth))
      problems.push(`${name}: too wide`);
    await page.setViewportSize(WINDOW);
  });
  return problems;
}
