/** The content API on a bucket. It needs the S3 server, so it runs as a part of `test/s3/s3.test.ts`. */
import { randomBytes } from "node:crypto";
import { Volume } from "e2b";
import { describe, expect, vi } from "vitest";
import { test } from "../s3/fixtures.ts";
import { sha256 } from "../support/data.ts";
import { MiB } from "../support/host.ts";
import { failureOf } from "../support/shell.ts";
import { namesIn, stalledUpload } from "../support/volumes.ts";

describe("a bucket's content", () => {
  test("is served as a disk's is", async ({ s3, server, prefix, volume: name }) => {
    vi.stubEnv("E2B_VOLUME_API_URL", server.url);
    await s3.put(`${prefix}from/outside`, "theirs");
    const volume = await Volume.connect((await Volume.getInfo(name, server.sdk)).volumeId, server.sdk);

    expect(await volume.readFile("from/outside")).toBe("theirs");
    expect(await volume.writeFile("new/a", "old", { mode: 0o600 })).toMatchObject({
      size: 3,
      mode: 0o600,
      uid: 1000,
    });
    expect((await failureOf(volume.writeFile("new/a", ""))).message).toMatch(/^409/);
    await volume.writeFile("new/a", "new", { force: true });
    expect(await s3.text(`${prefix}new/a`)).toBe("new");
    expect(await volume.updateMetadata("new/a", { mode: 0o640 })).toMatchObject({ mode: 0o640 });
    expect(await volume.makeDir("new/b/c", { force: true })).toMatchObject({ type: "directory" });
    expect((await volume.list("new", { depth: 2 })).map(({ path }) => path)).toEqual([
      "/new/a",
      "/new/b",
      "/new/b/c",
    ]);
    await volume.remove("new");
    await volume.remove("from");

    const [cut, late] = [
      stalledUpload(server, volume, "path=x/cut"),
      stalledUpload(server, volume, "path=y/late"),
    ];
    await expect.poll(() => namesIn(server, volume)).toEqual(["x", "y"]);
    cut.cut();
    await volume.writeFile("y/late", "came first");
    expect((await late.finish()).status).toBe(409);

    // More than the least disk that a sandbox can have.
    const large = randomBytes(65 * MiB);
    await volume.writeFile("large", large);
    expect(sha256(await volume.readFile("large", { format: "bytes" }))).toBe(sha256(large));
    await expect.poll(() => s3.keys(prefix)).toEqual(["large", "y/late"]);
  });
});
