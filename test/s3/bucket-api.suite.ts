/** Creating a bucket volume: what is refused, and what is never shown. */
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect } from "vitest";
import { Authority } from "../network/harness/authority.ts";
import { addTeam } from "../network/harness/policies.ts";
import { temporaryFolder } from "../images/folders.ts";
import { BUCKET, KEYS } from "../support/s3.ts";
import { OPENED_ADDRESS, postVolume, test } from "./fixtures.ts";

describe("a bucket volume", () => {
  test("shows nothing of its bucket, and its deletion spares the objects", async ({
    s3,
    server,
    prefix,
    volume,
  }) => {
    await s3.put(`${prefix}kept`, "x");
    const { body } = await server.api("GET", `/volumes/${volume}`);
    expect(body.bucket).toBe(true);
    expect(body.sizeMB).toBeUndefined();

    const stored = readdirSync(server.home.store).filter((name) => name.startsWith("glovebox.db"));
    const database = stored.map((name) => readFileSync(join(server.home.store, name), "latin1")).join();
    expect(database).toContain(volume);
    const shown = JSON.stringify([body, (await server.api("GET", "/volumes")).body]) + server.log();
    expect(/canary/i.test(shown + database)).toBe(false);

    expect((await server.api("DELETE", `/volumes/${volume}`)).status).toBe(204);
    expect(readdirSync(server.home.volumes).join()).not.toContain(body.volumeID);
    expect(await s3.keys(prefix)).toEqual(["kept"]);
  });

  test("is refused, with the cause, if it is malformed or cannot be listed", async ({
    s3,
    server,
    front,
    network,
  }) => {
    const { endpoint } = front;
    const redirecting = await network.site({
      handler: (_request, response) => void response.writeHead(307, { location: endpoint }).end(),
    });
    const website = await network.site({ handler: (_request, response) => void response.end("hello") });
    const untrusted = await s3.front("https", {
      identity: new Authority(temporaryFolder({})).issue("other.test"),
    });
    const misnamed = await s3.front("https", { identity: network.authority.issue("other.test") });
    const before = readdirSync(server.home.volumes);

    for (const [bucket, expected] of [
      [{ secretAccessKey: "canary-wrong" }, /SignatureDoesNotMatch/],
      [{ accessKeyId: "CANARYWRONG" }, /InvalidAccessKeyId/],
      [{ sessionToken: "canary\nline" }, /sessionToken is empty, or has/],
      [{ secretAccessKey: undefined }, /secretAccessKey/],
      [{ name: "no-such-bucket" }, /NoSuchBucket/],
      [{ name: "a/../b" }, /bucket's name/],
      [{ region: "x.test/" }, /region/],
      [{ prefix: "a/../b" }, /No part of a prefix/],
      [{ prefix: "a//b" }, /A prefix is a path/],
      [{ endpoint: `https://me:canary@${front.host.name}` }, /no login/],
      [{ endpoint: front.host.name }, /http:\/\/ or https:\/\//],
      [{ endpoint: "https://unknown.test" }, /does not resolve/],
      [{ endpoint: `${endpoint}:81` }, /nothing listens/],
      [{ endpoint: `https://${website.name}:80` }, /does not speak TLS/],
      [{ endpoint: `https://${website.name}` }, /is not S3's/],
      [{ endpoint: `https://${redirecting.name}` }, /Redirects are not followed/],
      [{ endpoint: untrusted.endpoint }, /certificate is not trusted/],
      [{ endpoint: misnamed.endpoint }, /certificate is not trusted/],
    ] as const) {
      const { status, body } = await postVolume(server, { endpoint, ...bucket });
      expect([status, body.message]).toEqual([400, expect.stringMatching(expected)]);
      expect(body.message).not.toMatch(/canary/i);
    }
    expect((await postVolume(server, { endpoint }, { sizeMB: 100 })).body.message).toMatch(
      /Leave sizeMB out/,
    );
    expect(readdirSync(server.home.volumes)).toEqual(before);
  });

  test("may be at a private address only if the operator opened it", async ({ s3, server }) => {
    const closed = await s3.front("http", { range: "private" });
    const opened = await s3.front("http", { address: OPENED_ADDRESS });

    for (const endpoint of [closed.endpoint, `http://${closed.host.address}`]) {
      const { status, body } = await postVolume(server, { endpoint });
      expect([status, body.message]).toEqual([
        400,
        expect.stringMatching(/private address.*--allow-private/),
      ]);
    }
    expect(closed.host.connections).toEqual([]);
    expect((await postVolume(server, { endpoint: server.url })).body.message).toMatch(/the Glovebox API/);
    expect((await postVolume(server, { endpoint: opened.endpoint })).status).toBe(201);
  });

  test("obeys the team's ceiling", async ({ s3, server, front }) => {
    const [team, other] = [await addTeam(server), await s3.front()];
    await team.setCeiling({ allowOut: [front.host.name], denyOut: ["0.0.0.0/0"] });
    const post = (name: string, endpoint: string) =>
      team.member("POST", "/volumes", { name, bucket: { ...KEYS, name: BUCKET, endpoint } });

    expect((await post("within", front.endpoint)).status).toBe(201);
    expect((await post("beyond", other.endpoint)).status).toBe(403);
    expect(other.host.connections).toEqual([]);
  });
});
