/** Declares `glovebox webhook`. */
import type { Command } from "commander";
import type { Home } from "../../home.ts";
import { collect } from "../flags.ts";
import type { TeamOptions } from "../team-client.ts";
import type { WebhookOptions } from "../webhook.ts";
import { teamCommand } from "./declare.ts";

const load = () => import("../webhook.ts");

export function addWebhookCommands(program: Command, home: Home): void {
  const webhook = program.command("webhook").description("have a team's events sent to a URL");

  teamCommand(webhook, "add <url>", "add a webhook, and print the secret that signs its deliveries", [
    "glovebox webhook add https://example.com/hook --event sandbox.lifecycle.killed",
  ])
    .option("--name <name>", "for people")
    .option(
      "--event <type>",
      "a type or a subject, as for audit (repeatable; default: E2B's lifecycle events)",
      collect,
    )
    .action(async (url: string, options: WebhookOptions) => (await load()).addWebhook(home, url, options));

  teamCommand(webhook, "ls", "list the webhooks, and why a delivery is failing", [
    "glovebox webhook ls",
  ]).action(async (options: TeamOptions) => (await load()).listWebhooks(home, options));

  teamCommand(webhook, "rm <id>", "remove a webhook", ["glovebox webhook rm w5d07"]).action(
    async (id: string, options: TeamOptions) => (await load()).removeWebhook(home, id, options),
  );
}
