/** Declares `glovebox snapshot`, `glovebox rollback` and `glovebox diff`. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import type { ExportOptions, ListSnapshotsOptions, NewSnapshotOptions } from "../snapshot.ts";
import type { TeamOptions } from "../team-client.ts";
import { sandboxCommand, teamCommand } from "./declare.ts";

const load = () => import("../snapshot.ts");

const NAME_HELP = "a name, with an optional :TAG, which it takes from any snapshot that has it";

export function addSnapshotCommands(program: Command, home: Home): void {
  const snapshot = program.command("snapshot").description("save a sandbox's files, to start new ones from");

  sandboxCommand(snapshot, "create <sandbox>", "take a snapshot, and print what to start sandboxes from", [
    "glovebox snapshot create dev --name good",
  ])
    .option("--name <name>", NAME_HELP)
    .option("--durable", "wait until the blob store has it")
    .option("--memory", "fail unless its processes can be kept too")
    .option("--no-memory", "keep only its files")
    .action(async (sandbox: string, options: NewSnapshotOptions) =>
      (await load()).createSnapshot(home, sandbox, options),
    );

  teamCommand(snapshot, "ls", "list the snapshots, newest first", ["glovebox snapshot ls --sandbox dev"])
    .option("--sandbox <sandbox>", "only those of this sandbox")
    .option("--all", "also those whose name a newer one has taken")
    .action(async (options: ListSnapshotsOptions) => (await load()).listSnapshots(home, options));

  teamCommand(snapshot, "rm <snapshot>", "remove a snapshot or, given a name, all that have had it", [
    "glovebox snapshot rm good",
  ]).action(async (reference: string, options: TeamOptions) =>
    (await load()).removeSnapshot(home, reference, options),
  );

  teamCommand(snapshot, "export <snapshot> <file>", 'write a snapshot to a file, or with "-" to stdout', [
    "glovebox snapshot export good good.snapshot",
  ])
    .option("--no-template", "leave the template out, for an installation that has the same build")
    .action(async (reference: string, file: string, options: ExportOptions) =>
      (await load()).exportSnapshot(home, reference, file, options),
    );

  teamCommand(snapshot, "import <file>", 'make a snapshot from an exported file, or with "-" from stdin', [
    "glovebox snapshot import good.snapshot --name good",
  ])
    .option("--name <name>", NAME_HELP)
    .action(async (file: string, options: NewSnapshotOptions) =>
      (await load()).importSnapshot(home, file, options),
    );

  sandboxCommand(
    program,
    "rollback <sandbox> <snapshot>",
    "give a sandbox a snapshot's files, and boot it afresh",
    ["glovebox rollback dev good"],
  ).action(async (sandbox: string, reference: string, options: TeamOptions) =>
    (await load()).rollBack(home, sandbox, reference, options),
  );

  sandboxCommand(
    program,
    "diff <sandbox> [snapshot]",
    "list the files that differ from a snapshot's, or the template's",
    ["glovebox diff dev", "glovebox diff dev good"],
  ).action(async (sandbox: string, reference: string | undefined, options: TeamOptions) =>
    (await load()).diff(home, sandbox, reference, options),
  );
}
