/** The network tests' fixtures, and an S3 server. */
import { expect } from "vitest";
import { networkTest } from "../network/harness/fixtures.ts";
import { skipWithout } from "../support/fixtures.ts";
import { BUCKET, findWeed, type Front, KEYS, S3Server } from "../support/s3.ts";
import type { TestServer } from "../support/server.ts";

export const OPENED_ADDRESS = "10.9.0.1";

interface Fixtures {
  sharedS3: S3Server | undefined;
  s3: S3Server;
  /** With TLS, at a public address. */
  front: Front;
  prefix: string;
  /** The name of a volume for `prefix`, through `front`. */
  volume: string;
}

export function postVolume(server: TestServer, bucket: object, fields: object = {}) {
  const name = `bucket-${crypto.randomUUID().slice(0, 8)}`;
  return server.api("POST", "/volumes", {
    json: { name, bucket: { ...KEYS, name: BUCKET, ...bucket }, ...fields },
  });
}

export const test = networkTest(() => ({
  pool: 0,
  flags: ["--allow-private", OPENED_ADDRESS],
})).extend<Fixtures>({
  sharedS3: [
    async ({ network }, use) => {
      const weed = await findWeed();
      await use(weed ? await S3Server.start(network, weed) : undefined);
    },
    { scope: "file" },
  ],

  s3: ({ sharedS3, skip }, use) =>
    use(
      sharedS3 ??
        skipWithout("s3", "neither SeaweedFS's weed nor micromamba, which installs it, is on the PATH", skip),
    ),

  front: async ({ s3 }, use) => use(await s3.front()),

  prefix: ({ s3 }, use) => use(s3.newPrefix()),

  volume: async ({ server, front, prefix }, use) => {
    const reply = await postVolume(server, { endpoint: front.endpoint, prefix });
    expect(reply).toMatchObject({ status: 201 });
    await use(reply.body.name);
  },
});
