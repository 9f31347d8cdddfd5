/** Temporary folders, on the same disk as the server's data folder. */
import { mkdtempSync, rmSync } from "node:fs";

export function makeScratch(): Disposable & { path: string } {
  const path = mkdtempSync("/var/tmp/glovebox-bench-");
  return { path, [Symbol.dispose]: () => rmSync(path, { recursive: true, force: true }) };
}
