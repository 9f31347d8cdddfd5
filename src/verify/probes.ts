/** Ways to see what a sandbox reaches. */
import { within } from "../polling.ts";
import type { Box, Request } from "./box.ts";
import { newCanary } from "./canaries.ts";
import { control } from "./check.ts";
import type { Trial } from "./trial.ts";

export const CUT_WITHIN_MS = 5000;
const OPEN_WITHIN_MS = 60_000;

/** By what the site saw, and not by what the sandbox says. */
export async function reaches(
  { canaries }: Trial,
  box: Box,
  site: string,
  request?: Request,
): Promise<boolean> {
  const mark = newCanary();
  await box.fetch(canaries.urlOf("http", site, `/${mark}`), request);
  return canaries.visitWith(mark) !== undefined;
}

export function urlsOfApi({ installation: { url }, canaries }: Trial): string[] {
  return [url, `http://${canaries.nameOf("api")}:${new URL(url).port || 80}`];
}

export async function openStream(
  { canaries }: Trial,
  box: Box,
  [scheme, site]: ["http" | "https", string],
  request?: Request,
): Promise<{ isOpen: boolean }> {
  const mark = newCanary();
  await box.hold(canaries.urlOf(scheme, site, `/stream/${mark}`), request);
  control(await within(OPEN_WITHIN_MS, () => canaries.visitWith(mark)?.isOpen), "a stream did not open");
  return canaries.visitWith(mark)!;
}
