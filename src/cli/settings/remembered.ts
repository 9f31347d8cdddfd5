/** The flags that a data folder's server last ran with, so that an automatic start keeps the operator's limits. */
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { writeFileAtomically } from "../../atomic-file.ts";
import { GloveboxError } from "../../errors.ts";
import type { Home } from "../../home.ts";
import type { Flags } from "./table.ts";
import { checkFlags } from "./values.ts";

const VERSION = 2;

/** Version 1 stored these as if they were flags. Read as flags, they would mask the config file. */
const VERSION_1_DEFAULTS: Record<string, unknown> = { host: "127.0.0.1", pool: 8, overcommit: 32 };

const pathIn = (home: Home): string => join(home.store, "last-options.json");

/** The server remembers its port itself, and gives it up if it is taken. */
export function rememberFlags(home: Home, { port: _port, ...options }: Flags): void {
  writeFileAtomically(pathIn(home), JSON.stringify({ version: VERSION, options }));
}

export function recallFlags(home: Home): Flags {
  const path = pathIn(home);
  if (!existsSync(path)) return {};
  const { version, options } = JSON.parse(readFileSync(path, "utf8")) as { version: number; options: Flags };
  if (version > VERSION) {
    throw new GloveboxError(
      "misconfigured",
      `A newer Glovebox wrote ${path}. Upgrade, or run "glovebox start" with the flags that you want.`,
    );
  }
  const flags = Object.entries(options).filter(
    ([name, value]) => version > 1 || value !== VERSION_1_DEFAULTS[name],
  );
  return checkFlags(
    Object.fromEntries(flags),
    (key) => `--${key}, as the last server had it ("glovebox start" with any flag forgets those)`,
  );
}
