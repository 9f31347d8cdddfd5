/** The socket that a mount's daemon speaks to, asked for what s3fs never asks. */
import { once } from "node:events";
import { type IncomingMessage, request } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { describe, expect } from "vitest";
import type { TestServer } from "../support/server.ts";
import { BUCKET } from "../support/s3.ts";
import { postVolume, test } from "./fixtures.ts";

type Call = readonly [method: string, path: string, headers?: Record<string, string>];

async function socketOf(server: TestServer, volume: string, access: "read" | "write") {
  const { volumeID } = (await server.api("GET", `/volumes/${volume}`)).body;
  const socketPath = join(server.home.volumes, `${volumeID}.bucket`, access, "s3.sock");
  return async (...[method, path, headers]: Call) => {
    const sent = request({ socketPath, method, path, headers, agent: false }).end();
    const [response] = (await once(sent, "response")) as [IncomingMessage];
    return { status: response.statusCode, body: await text(response) };
  };
}

describe("a bucket's socket", () => {
  test("passes on nothing but calls for objects within the prefix", async ({ server, network }) => {
    const mock = await network.site({
      handler: (_request, response) => void response.end("<ListBucketResult/>"),
    });
    const { name } = (await postVolume(server, { endpoint: `http://${mock.name}`, prefix: "in" })).body;
    const [read, write] = [await socketOf(server, name, "read"), await socketOf(server, name, "write")];
    const copy = (source: string): Call => ["PUT", "/volume/a", { "x-amz-copy-source": source }];
    mock.requests.length = 0;

    for (const call of [
      ...["/", "/other/a", "/volume2/a", "/volume/../a", "/volume/%2e%2E/a", "/volume/a%2F..%2F..%2Fb"].map(
        (path): Call => ["GET", path],
      ),
      ...["/volume/..%5Ca", "/volume/%252e%252e/a", "/volume/a?acl", "/volume/a?versionId=1"].map(
        (path): Call => ["GET", path],
      ),
      ...["policy", "uploads", "versions", "prefix=../"].map((query): Call => ["GET", `/volume/?${query}`]),
      ...["PUT", "DELETE", "POST"].map((method): Call => [method, "/volume/"]),
      ["POST", "/volume/?delete"],
      ["PUT", "/volume/a?tagging"],
      ["PUT", "/volume/a?acl&partNumber=1&uploadId=1"],
      ...["/other/a", "/volume/../a", "volume/%2e%2e/a", "/volume/a?versionId=1"].map(copy),
    ] satisfies Call[])
      expect([call, (await write(...call)).status]).toEqual([call, 403]);
    for (const call of [
      ["PUT", "/volume/a"],
      ["DELETE", "/volume/a"],
      ["POST", "/volume/a?uploads"],
      copy("/volume/b"),
    ] satisfies Call[])
      expect([call, (await read(...call)).status]).toEqual([call, 403]);
    expect(mock.requests).toEqual([]);

    const extra = { "x-amz-acl": "public-read", "x-amz-grant-read": "x", "x-amz-meta-mode": "1" };
    await write("PUT", "/volume/a", { ...extra, "x-amz-copy-source": "/volume/b%20c" });
    await read("GET", "/volume?prefix=");
    expect(mock.requests.map(({ url }) => url)).toEqual([
      `/${BUCKET}/in/a`,
      `/${BUCKET}/?list-type=2&prefix=in%2F`,
    ]);
    const { headers } = mock.requests[0]!;
    expect(headers).toMatchObject({ "x-amz-copy-source": `/${BUCKET}/in/b%20c`, "x-amz-meta-mode": "1" });
    expect(Object.keys(headers).join()).not.toMatch(/acl|grant/);
  });

  test("lists page by page, without the prefix", async ({ s3, server, prefix, volume }) => {
    for (const key of ["a", "b&c", "d/e"]) await s3.put(prefix + key, "x");
    const read = await socketOf(server, volume, "read");

    const first = (await read("GET", "/volume/?delimiter=/&max-keys=2&prefix=")).body;
    const token = encodeURIComponent(/<NextContinuationToken>(.*?)</.exec(first)![1]!.replace("&#38;", "&"));
    const second = (await read("GET", `/volume/?continuation-token=${token}&delimiter=/&prefix=`)).body;

    expect(first.match(/(?<=<Key>)[^<]+/g)).toEqual(["a", "b&#38;c"]);
    expect(second).toContain("<CommonPrefixes><Prefix>d/</Prefix></CommonPrefixes>");
    expect(second).not.toContain("<Key>");
  });

  test("keeps back the text of an error, which may echo the keys", async ({ server, network }) => {
    const mock = await network.site({
      handler: ({ url, headers }, response) => {
        if (url!.includes("list-type")) response.end("<ListBucketResult/>");
        else response.writeHead(403).end(`<Code>ExpiredToken</Code>${JSON.stringify(headers)}`);
      },
    });
    const bucket = { endpoint: `https://${mock.name}`, sessionToken: "canary-token" };
    const read = await socketOf(server, (await postVolume(server, bucket)).body.name, "read");

    const { status, body } = await read("GET", "/volume/a");

    expect(mock.requests.at(-1)!.headers["x-amz-security-token"]).toBe("canary-token");
    expect([status, body]).toEqual([
      403,
      expect.stringContaining("<Error><Code>ExpiredToken</Code></Error>"),
    ]);
    await expect.poll(() => server.log()).toContain("The session token has expired");
    expect(body + server.log()).not.toMatch(/canary/i);
  });
});
