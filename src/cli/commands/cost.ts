/** Declares `glovebox cost`. */
import { type Command, Option } from "commander";
import type { Home } from "../../home.ts";
import type { CostOptions } from "../cost.ts";
import { day, positiveInteger, positiveNumber } from "../flags.ts";
import { withExamples } from "./examples.ts";

export function addCostCommand(program: Command, home: Home): void {
  withExamples(program.command("cost"), [
    "glovebox cost",
    "glovebox cost --sessions 1000 --seconds 30 --vcpu 2",
  ])
    .description("price recorded or hypothetical usage at other providers' published rates")
    .option("--team <name>", "whose recorded usage (default: all teams)")
    .option("--from <day>", "its first day, as YYYY-MM-DD in UTC (default: the first of the month)", day)
    .option("--to <day>", "its last day, which is included (default: today)", day)
    .addOption(
      new Option("--sessions <count>", "price this many sandboxes, in place of recorded usage")
        .argParser(positiveInteger)
        .conflicts(["team", "from", "to"]),
    )
    .option("--seconds <count>", "how long each runs", positiveNumber)
    .option("--vcpu <count>", "the vCPUs of each", positiveNumber)
    .option("--memory <GiB>", "the memory of each (default: left out)", positiveNumber)
    .option("--gpus <count>", "the GPUs of each", positiveNumber)
    .option(
      "--machine-price <dollars>",
      "say when a machine that costs this a month breaks even",
      positiveNumber,
    )
    .option("--machine-vcpu <count>", "its vCPUs (default: this machine's cores)", positiveInteger)
    .option("--machine-gpus <count>", "its GPUs, for work that uses some", positiveInteger)
    .option("--rates <file>", "a TOML file of providers' prices (default: rates.toml in the checkout)")
    .option("--json", "print JSON")
    .action(async (options: CostOptions) => (await import("../cost.ts")).cost(home, options));
}
