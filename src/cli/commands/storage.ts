/** Declares the commands for the data folder as a whole: `df`, `prune`, `backup` and `restore`. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import type { PruneOptions } from "../storage.ts";
import type { JsonOption } from "../terminal.ts";
import { jsonCommand } from "./declare.ts";
import { withExamples } from "./examples.ts";

export function addStorageCommands(program: Command, home: Home): void {
  jsonCommand(program, "df", "show what takes the disk's space", ["glovebox df"]).action(
    async (options: { json?: boolean }) => (await import("../storage.ts")).showUsage(home, options),
  );

  withExamples(program.command("prune"), ["glovebox prune --dry-run"])
    .description(
      "remove copies that the blob store can replace, the unused cache, and old builds that nothing rests on",
    )
    .option("--dry-run", "only list what would go")
    .option(
      "--superseded",
      "also delete every team's untagged builds, and snapshots whose name a newer one has taken",
    )
    .option("--json", "print JSON")
    .action(async (options: PruneOptions) => (await import("../storage.ts")).prune(home, options));

  jsonCommand(
    program,
    "backup <file>",
    'write the whole installation to a file, or with "-" to stdout; the server must be stopped',
    ["glovebox backup glovebox.backup"],
  ).action(async (file: string, options: JsonOption) =>
    (await import("../backup.ts")).makeBackup(home, file, options),
  );

  jsonCommand(program, "restore <file>", 'fill an empty data folder from a backup, or with "-" from stdin', [
    "glovebox restore glovebox.backup",
  ]).action(async (file: string, options: JsonOption) =>
    (await import("../backup.ts")).restoreBackup(home, file, options),
  );
}
