/** The gate's settings, on their way from `start` to the server that it detaches. */
import { spawn } from "node:child_process";
import { copyFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { test } from "../network/harness/fixtures.ts";
import { finished, GLOVEBOX, glovebox } from "./launcher.ts";

test("the file's settings and repeated flags take effect, and still do after a start with no flags", async ({
  network,
  startServer,
}) => {
  const privateSite = () => network.site({ range: "private" });
  const sites = await Promise.all([privateSite(), privateSite(), privateSite()]);
  // It lends its data folder, and a port that leads to its machine.
  const server = await startServer();
  await server.stop();
  const { home } = server;
  copyFileSync(network.authority.path, join(home.root, "company.pem"));
  const config = `pool = 0\nextra-ca = "company.pem"\nallow-private = "${sites[2].address}"\n`;
  writeFileSync(join(home.root, "config.toml"), config, { mode: 0o644 });
  const opened = ["--allow-private", sites[0].address, "--allow-private", `${sites[1].address}:443`];
  const script = 'for name; do curl -s "https://$name" || printf refused; echo; done';

  for (const flags of [opened, []]) {
    const [program, ...args] = [...network.machine.wrapper, GLOVEBOX, "start", ...flags];
    const started = await finished(
      spawn(program!, args, { env: { ...process.env, GLOVEBOX_HOME: home.root } }),
    );
    // Without a server, `run` would start one outside the mock network.
    expect(started.status, started.stderr).toBe(0);
    const { stdout } = await glovebox(home, [
      "run",
      "sh",
      "-c",
      script,
      "sh",
      ...sites.map(({ name }) => name),
    ]);
    await glovebox(home, ["stop"]);

    expect(stdout).toBe(`${sites[0].greeting}\n${sites[1].greeting}\nrefused\n`);
  }
});
