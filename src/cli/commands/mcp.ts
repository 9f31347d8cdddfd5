/** Declares `glovebox mcp`. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import { positiveInteger } from "../flags.ts";
import type { McpOptions } from "../mcp.ts";
import { STORED_SECRET, VARIABLE, withNetworkFlags } from "./creation.ts";
import { withExamples } from "./examples.ts";

const LIMITS = `
With no flags, the agent can use all of the key's sandboxes, snapshots and
secrets. With any, it can use only the sandboxes and snapshots that were made
under the same flags, and only the lane and the secrets that they give.`;

export function addMcpCommands(program: Command, home: Home): void {
  const command = program
    .command("mcp")
    .description("serve sandboxes to an agent as MCP tools, on stdin and stdout")
    .option("--template <name>", "the only template, snapshot or image to start from")
    .option("--lane <name>", "how to isolate every sandbox", (text) => text.toLowerCase())
    .option("--gpu <model[:count]>", "whole cards for each sandbox, such as h100:2 or any")
    .option("--cpu <count>", "each sandbox's CPUs, at most", positiveInteger)
    .option("--memory <MiB>", "each sandbox's memory, at most", positiveInteger)
    .option("--disk <MiB>", "each sandbox's disk", positiveInteger)
    .option(...VARIABLE);
  withNetworkFlags(command)
    .option(...STORED_SECRET)
    .addHelpText("after", LIMITS)
    .action(async (options: McpOptions) => (await import("../mcp.ts")).mcp(home, options));
  withExamples(command, [
    "glovebox mcp  # the command to give an MCP client",
    "glovebox mcp --no-network --lane gvisor",
    "glovebox mcp --allow api.github.com --secret GITHUB_TOKEN=github",
  ]);
}
