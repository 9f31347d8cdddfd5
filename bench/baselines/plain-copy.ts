/** A file up and down with `fetch`, which the SDK uses too, against `programs/copy-server.ts`. */
import { rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { countBytes, mibPerSecond } from "../../src/bench/byte-streams.ts";
import { randomStream } from "../random-stream.ts";

export async function plainCopy(url: string, folder: string, sizeMiB: number, signal: AbortSignal) {
  const file = join(folder, "copy");
  const up = await mibPerSecond(sizeMiB, async () => {
    const response = await fetch(url, {
      method: "POST",
      body: randomStream(sizeMiB, signal),
      duplex: "half",
    });
    await response.arrayBuffer();
    return (await stat(file)).size;
  });
  const down = await mibPerSecond(sizeMiB, async () => countBytes((await fetch(url)).body!, signal));
  // Otherwise the kernel would write it out during the product's turn.
  await rm(file);
  return { "plain Node: up": up, "plain Node: down": down };
}
