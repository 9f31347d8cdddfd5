/** Times `echo hi` in sandbox-runtime for each message. It forks for every command, so it gets a small process. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { SandboxManager } from "@anthropic-ai/sandbox-runtime";
import { expectGreeting, GREET } from "../greeting.ts";

async function timeGreeting(): Promise<number> {
  const startedAt = performance.now();
  const child = spawn(await SandboxManager.wrapWithSandbox(GREET), {
    shell: true,
    stdio: ["ignore", "pipe", "inherit"],
  });
  let output = "";
  let firstOutputMs = Number.NaN;
  child.stdout.setEncoding("utf8").on("data", (text: string) => {
    if (output === "") firstOutputMs = performance.now() - startedAt;
    output += text;
  });
  await once(child, "close");
  SandboxManager.cleanupAfterCommand();
  expectGreeting("sandbox-runtime", output);
  return firstOutputMs;
}

await SandboxManager.initialize({
  network: { allowedDomains: [], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: ["."], denyWrite: [] },
});
process.on("message", () => void timeGreeting().then((ms) => process.send!(ms)));
process.on("disconnect", () => void SandboxManager.reset().then(() => process.exit()));
process.send!("ready");
