/** Declares `glovebox key`. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import { duration, momentParser } from "../flags.ts";
import type { KeyOptions } from "../key.ts";
import type { TeamOptions } from "../team-client.ts";
import { teamCommand } from "./declare.ts";

const load = () => import("../key.ts");

const EXPIRES = ["--expires <when>", "a duration such as 30d, a day, or a time", momentParser(1)] as const;

export function addKeyCommands(program: Command, home: Home): void {
  const key = program.command("key").description("create, rotate and revoke API keys");

  teamCommand(key, "create [name]", "create a key, and print it this once", [
    "glovebox key create ci --team research --expires 90d",
  ])
    .option("--role <role>", "admin, member or read-only", (text) => text.toLowerCase(), "member")
    .option(...EXPIRES)
    .action(async (name: string | undefined, options: KeyOptions) =>
      (await load()).createKey(home, name, options),
    );

  teamCommand(key, "ls", "list a team's keys", ["glovebox key ls --team research"])
    .option("--all", "with those that are revoked or have expired")
    .action(async (options: TeamOptions & { all?: boolean }) => (await load()).listKeys(home, options));

  teamCommand(key, "rotate <key>", "replace a key, given by its id or name, with a new one", [
    "glovebox key rotate ci --grace 1h",
  ])
    .option("--grace <duration>", "let the old one work for this long, such as 1h", duration)
    .option(...EXPIRES)
    .action(async (reference: string, options: KeyOptions) =>
      (await load()).rotateKey(home, reference, options),
    );

  teamCommand(
    key,
    "revoke <key>",
    "revoke a key, given by its id, its name or itself, and end its connections",
    ["glovebox key revoke ci"],
  ).action(async (reference: string, options: TeamOptions) =>
    (await load()).revokeKey(home, reference, options),
  );
}
