/** Declares `glovebox usage` and `glovebox metrics`. */
import { type Command, Option } from "commander";
import type { Home } from "../../home.ts";
import { collect } from "../flags.ts";
import type { MetricsOptions } from "../metrics.ts";
import type { UsageOptions } from "../usage.ts";
import { jsonCommand } from "./declare.ts";
import { withExamples } from "./examples.ts";

export function addUsageCommands(program: Command, home: Home): void {
  withExamples(program.command("usage"), [
    "glovebox usage --by team --by template",
    "glovebox usage --by day --csv > usage.csv",
  ])
    .description("show what teams have used, and what it costs at the server's prices")
    .option("--by <what>", "team, template, day, state or metadata.KEY (repeatable; default: team)", collect)
    .option("--team <name>", "one team, by its name or id (default: all)")
    .option("--from <day>", "as 2030-01-31, in UTC (default: the first of the month)")
    .option("--to <day>", "included (default: today)")
    .option("--json", "print JSON")
    .addOption(new Option("--csv", "print CSV").conflicts("json"))
    .action(async (options: UsageOptions) => (await import("../usage.ts")).showUsage(home, options));

  jsonCommand(program, "metrics", "print the server's metrics, as Prometheus gets them", [
    "glovebox metrics",
    "glovebox metrics --token",
  ])
    .option("--token", "print the token that Prometheus needs")
    .action(async (options: MetricsOptions) => (await import("../metrics.ts")).showMetrics(home, options));
}
