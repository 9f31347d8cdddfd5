/** The disk that images take: a budget for those that nothing uses, and a limit for each. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { MiB } from "../support/host.ts";
import { imageOf, layerOf, LOGIN, TestRegistry } from "../support/registry.ts";
import { TestServer } from "../support/server.ts";
import { createFrom, layerFolders, outputOf, pull, refusal } from "./front-door.ts";

const [BUDGET_MIB, IMAGE_MIB, MAX_IMAGE_MIB] = [9, 4, 6];

let registry: TestRegistry;
let server: TestServer;

beforeAll(async () => {
  registry = await TestRegistry.start({ needsLogin: true });
  const limits = ["--image-cache", BUDGET_MIB, "--max-image-size", MAX_IMAGE_MIB].map(String);
  server = await TestServer.start({ pool: 0, flags: [...registry.flags, ...limits] });
  const value = `${LOGIN.username}:${LOGIN.password}`;
  await server.api("POST", "/secrets", {
    json: { name: "login", value, metadata: { "glovebox.registry": registry.host } },
  });
});

afterAll(async () => {
  await server?.dispose();
  await registry?.stop();
});

const isHere = (file: string) =>
  layerFolders(server).some((id) => existsSync(join(server.home.layers, id, file)));

test("an image that unpacks past the limit is refused, in one layer, in two, or in folders", async () => {
  const zeros = (name: string, size: number) => layerOf({ [name]: Buffer.alloc(size * MiB) }, "zstd");
  const folders = Array.from({ length: 10 }, (_, index) => [`${index}/${"d/".repeat(200)}file`, ""]);
  const images = [
    [await zeros("a", 2 * MAX_IMAGE_MIB)],
    [await zeros("b", IMAGE_MIB), await zeros("c", IMAGE_MIB)],
    [Object.fromEntries(folders)],
  ];

  for (const [index, layers] of images.entries())
    expect(await pull(server, await registry.push(`bomb:${index}`, await imageOf(layers)))).toEqual(
      refusal("too_large", /over 6 MiB.*--max-image-size/),
    );

  expect(isHere("a")).toBe(false);
});

test("images of three times the budget evict the oldest, spare the one in use, and outlast a restart", async () => {
  const names = Array.from({ length: Math.ceil((3 * BUDGET_MIB) / IMAGE_MIB) }, (_, index) => `data${index}`);
  const references: string[] = [];
  for (const name of names)
    references.push(
      await registry.push(`run:${name}`, await imageOf([{ [name]: Buffer.alloc(IMAGE_MIB * MiB, name) }])),
    );
  const inUse = await createFrom(server, references[0]!);

  for (const templateID of references.slice(1))
    expect(await pull(server, templateID)).toEqual({ templateID });

  await expect.poll(() => names.filter(isHere)).toEqual(["data0", ...names.slice(-2)]);
  expect(await outputOf(inUse, "/.glovebox/busybox wc -c /data0")).toBe(`${IMAGE_MIB * MiB} /data0`);

  const again = await createFrom(server, references[1]!);
  expect(await again.files.exists("/data1")).toBe(true);

  await registry.stop();
  await server.stop();
  await server.restart();
  for (const index of [0, names.length - 1])
    expect(await (await createFrom(server, references[index]!)).files.exists(`/${names[index]}`)).toBe(true);
});
