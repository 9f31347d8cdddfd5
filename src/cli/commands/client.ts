/** Declares the commands that set this machine up as a client: which server it uses, and its shell's completions. */
import { Argument, type Command } from "commander";
import type { Home } from "../../home.ts";
import type { Shell } from "../completion-scripts.ts";
import type { JsonOption } from "../terminal.ts";
import { jsonCommand } from "./declare.ts";
import { withExamples } from "./examples.ts";

const load = () => import("../login.ts");

export function addClientCommands(program: Command, home: Home): void {
  jsonCommand(program, "login <url>", "use a remote server from now on, with a key from a prompt or stdin", [
    "glovebox login https://glovebox.example.com",
    "glovebox login https://glovebox.example.com < key.txt",
  ])
    .allowExcessArguments()
    .action(async (url: string, options: JsonOption, command: Command) => {
      if (command.args.length > 1)
        command.error("error: only the URL is an argument. Give the key at the prompt, or on stdin.");
      await (await load()).login(url, options);
    });

  jsonCommand(program, "logout", "forget the remote server and its key", ["glovebox logout"]).action(
    async (options: JsonOption) => (await load()).logout(options),
  );

  jsonCommand(program, "status", "say which server, team and role the commands use", [
    "glovebox status",
  ]).action(async (options: JsonOption) => {
    process.exitCode = await (await load()).showStatus(home, options);
  });

  withExamples(program.command("completion"), [
    'eval "$(glovebox completion bash)" # in ~/.bashrc',
    'eval "$(glovebox completion zsh)"  # in ~/.zshrc, after compinit',
    "glovebox completion fish > ~/.config/fish/completions/glovebox.fish",
  ])
    .description("print the script that completes commands, flags and sandboxes in a shell")
    .addArgument(new Argument("<shell>").choices(["bash", "zsh", "fish"]))
    .action(async (shell: Shell) => (await import("../completion-scripts.ts")).printScript(shell));

  program
    .command("complete [words...]", { hidden: true })
    .description("print what the last word may become, for those scripts")
    .action(async (words: string[]) => (await import("../completion.ts")).complete(program, home, words));
}
