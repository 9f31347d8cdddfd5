/** The `test` that volume tests import. */
import { randomBytes } from "node:crypto";
import { Volume } from "e2b";
import { vi } from "vitest";
import { test as base } from "./fixtures.ts";
import { type Reply, send, type SendOptions } from "./http.ts";
import type { TestServer } from "./server.ts";

export interface VolumeOptions {
  sizeMB?: number;
  apiKey?: string;
}

/** The SDK cannot say a size. A small volume is quick to make. */
export async function createVolumeOn(server: TestServer, options: VolumeOptions = {}): Promise<Volume> {
  const { sizeMB = 16, apiKey = server.connection.apiKey } = options;
  const json = { name: `data-${randomBytes(4).toString("hex")}`, sizeMB };
  const { status, body } = await server.api("POST", "/volumes", { json, headers: { "X-API-Key": apiKey } });
  if (status !== 201) throw new Error(`Making a volume gave ${status}: ${JSON.stringify(body)}`);
  return new Volume(body.volumeID, body.name, body.token, body.domain);
}

/** A content request, such as `"PUT file?path=a"`, with the volume's token. */
export function content(
  server: TestServer,
  volume: Volume,
  line: string,
  options: SendOptions = {},
): Promise<Reply> {
  const [method, address] = line.split(" ");
  return send(method!, `${server.url}/volumecontent/${volume.volumeId}/${address}`, {
    ...options,
    headers: { Authorization: `Bearer ${volume.token}`, ...options.headers },
  });
}

/** An upload that has sent its first bytes, and waits to be finished or cut. */
export function stalledUpload(server: TestServer, volume: Volume, query: string) {
  const controller = new AbortController();
  let source!: ReadableStreamDefaultController;
  const body = new ReadableStream({ start: (given) => void (source = given) });
  source.enqueue(Buffer.from("begun"));
  const reply = content(server, volume, `PUT file?${query}`, { body, signal: controller.signal });
  reply.catch(() => undefined);
  return {
    finish: (): Promise<Reply> => (source.close(), reply),
    cut: (): void => controller.abort(),
  };
}

export async function namesIn(server: TestServer, volume: Volume): Promise<string[]> {
  return (await volume.list("/", { apiUrl: server.url })).map(({ name }) => name);
}

export const DRAFT = /^\.glovebox-upload-/;

interface Fixtures {
  /** Also points the SDK's content calls at `server`. */
  createVolume: (options?: VolumeOptions) => Promise<Volume>;
  volume: Volume;
}

export const test = base.extend<Fixtures>({
  createVolume: ({ server }, use) => {
    vi.stubEnv("E2B_VOLUME_API_URL", server.url);
    return use((options) => createVolumeOn(server, options));
  },
  volume: async ({ createVolume }, use) => use(await createVolume()),
});
