/** The container lane on its own, for what no request through the server can reach. */
import { rmSync } from "node:fs";
import { dirname } from "node:path";
import { onTestFinished } from "vitest";
import { prepareHome } from "../../src/home.ts";
import { boot } from "../../src/host/instance.ts";
import { openTemplates } from "../../src/images/templates.ts";
import { openLanes } from "../../src/lanes/lanes.ts";
import { CLI, makeHome } from "../support/server.ts";

/** Boots the base image, with `layers` on top, until the test ends. */
export async function bootContainer(layers = []) {
  const home = makeHome();
  prepareHome(home);
  const opened = await openLanes({
    lanesFolder: home.lanes,
    imagesFolder: home.images,
    programsFolder: dirname(CLI),
    memoryMiB: 2048,
  });
  const [lane] = opened.lanes;
  onTestFinished(async () => {
    for (const machine of await lane.recover()) await machine.destroy();
    await opened.close();
    rmSync(home.root, { recursive: true });
  });
  const base = await openTemplates(home).find("base");
  const image = { ...base, layerFolders: [...base.layerFolders, ...layers] };
  return boot(lane, { image, resources: lane.descriptor.limits.default }, () => undefined);
}

export async function outputOf(guest, script) {
  const command = {
    argv: ["/bin/bash", "-c", script],
    env: {},
    user: "root",
    cwd: "/",
    stdin: false,
    description: "",
  };
  let output = "";
  for await (const event of (await guest.commands.start(command, { wholeCharacters: true })).events) {
    if (event.type === "output") output += event.bytes;
  }
  return output;
}
