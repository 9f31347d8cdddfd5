/** The flags that a data folder's server last ran with, so that an automatic start keeps the operator's limits. */
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Home } from "../home.ts";
import type { ServerOptions } from "../options.ts";

const pathIn = (home: Home): string => join(home.store, "last-options.json");

/** The server remembers its port itself, and gives it up if it is taken. */
export function saveOptions(home: Home, { port: _port, ...options }: ServerOptions): void {
  writeFileSync(`${pathIn(home)}.new`, JSON.stringify({ version: 1, options }), { flush: true });
  renameSync(`${pathIn(home)}.new`, pathIn(home));
}

export function savedOptions(home: Home): Partial<ServerOptions> {
  if (!existsSync(pathIn(home))) return {};
  return (JSON.parse(readFileSync(pathIn(home), "utf8")) as { options: ServerOptions }).options;
}
