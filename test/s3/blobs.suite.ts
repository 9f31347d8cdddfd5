/** What every blob store must do, and how the S3 one meets failure. */
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { describe, expect, onTestFinished } from "vitest";
import type { Blobs } from "../../src/blobs/blobs.ts";
import { folderBlobs } from "../../src/blobs/folder.ts";
import { urlOf } from "../../src/blobs/s3-client.ts";
import { s3Blobs } from "../../src/blobs/s3.ts";
import { temporaryFolder } from "../images/folders.ts";
import { KEYS } from "../support/s3.ts";
import { failureOf } from "../support/shell.ts";
import { test } from "./fixtures.ts";

const BYTES = Buffer.alloc(3 * 1024 * 1024, "not a multiple of anything");

async function checkContract(blobs: Blobs, neighbour: Blobs, broken: Blobs): Promise<void> {
  expect(await blobs.get("chunks/a/1")).toBeUndefined();
  await blobs.delete("chunks/a/1");

  await Promise.all([blobs.put("chunks/a/1", BYTES), blobs.put("chunks/a/2", Buffer.alloc(0))]);
  await blobs.put("chunks/a/1", BYTES);
  expect((await blobs.get("chunks/a/1"))?.equals(BYTES)).toBe(true);
  expect(await blobs.get("chunks/a/2")).toHaveLength(0);
  expect(await neighbour.get("chunks/a/1")).toBeUndefined();
  expect(neighbour.location).not.toBe(blobs.location);

  await blobs.delete("chunks/a/1");
  expect(await blobs.get("chunks/a/1")).toBeUndefined();
  expect(await blobs.get("chunks/a/2")).toBeDefined();
  await expect(broken.put("chunks/a/1", BYTES)).rejects.toMatchObject({ code: "blob_store_unavailable" });
}

async function storeOnMock(handler: RequestListener): Promise<Blobs> {
  const mock = createServer(handler).listen(0, "127.0.0.1");
  await once(mock, "listening");
  onTestFinished(() => mock.close().closeAllConnections());
  const endpoint = `http://127.0.0.1:${(mock.address() as AddressInfo).port}`;
  return s3Blobs({
    ...KEYS,
    sessionToken: "canary-token",
    name: "bucket",
    prefix: "",
    region: "r",
    endpoint,
  });
}

describe("blob stores", () => {
  test("a folder keeps the contract", async () => {
    const [own, other, gone] = [temporaryFolder({}), temporaryFolder({}), temporaryFolder({})];
    const storeIn = (folder: string) => folderBlobs(folder, folder, 0);
    const broken = storeIn(`${gone}/none`);
    await checkContract(storeIn(own), storeIn(other), broken);
  });

  test("a folder keeps whole objects and no empty folders, however puts and deletes race", async () => {
    const folder = temporaryFolder({});
    const blobs = folderBlobs(folder, folder, 0);
    const versions = [BYTES, Buffer.alloc(BYTES.length / 2, "another")];

    await Promise.all(versions.map((bytes) => blobs.put("chunks/a/1", bytes)));
    const stored = await blobs.get("chunks/a/1");
    await blobs.delete("chunks/a/1");
    const churn = async (key: string) => {
      for (let round = 0; round < 25; round++)
        await blobs.put(key, Buffer.of(1)).then(() => blobs.delete(key));
    };
    await Promise.all(["chunks/a/1", "chunks/a/2", "chunks/b/1"].map(churn));

    expect(versions.some((bytes) => stored?.equals(bytes))).toBe(true);
    expect(readdirSync(folder)).toEqual([]);
  });

  test("a bucket keeps the contract", async ({ s3, prefix }) => {
    const wrongKey = s3Blobs({ ...s3.bucketAt(prefix), secretAccessKey: "wrong" });
    const odd = `${prefix}a b+c&d=(é)/`;
    await checkContract(s3Blobs(s3.bucketAt(odd)), s3Blobs(s3.bucketAt(prefix)), wrongKey);

    await expect(wrongKey.get("x")).rejects.toThrow(/403 SignatureDoesNotMatch\. Check the access key/);
    const noBucket = s3Blobs({ ...s3.bucketAt(""), name: "no-such-bucket" });
    await expect(noBucket.get("x")).rejects.toThrow(/NoSuchBucket\. Create the bucket/);
  });

  test("a reset, a cut answer and a 503 are tried again, three times in all", async () => {
    const faults = ["reset", "cut", "", "503", "503", "503", ""];
    const blobs = await storeOnMock((_request, response) => {
      const fault = faults.shift();
      if (fault === "reset") response.destroy();
      else if (fault === "cut")
        response.setHeader("content-length", 9).write("who", () => response.destroy());
      else response.writeHead(fault ? 503 : 200).end(fault ? "<Code>SlowDown</Code>" : "whole");
    });

    expect(String(await blobs.get("key"))).toBe("whole");
    await expect(blobs.get("key")).rejects.toThrow(/503 SlowDown/);
    expect(faults).toEqual([""]);
  });

  test("a redirect is not followed, and an error repeats nothing that the store echoes", async () => {
    const urls: string[] = [];
    const blobs = await storeOnMock(({ url, headers }, response) => {
      urls.push(url!);
      response
        .writeHead(307, { location: "/elsewhere" })
        .end(`<Message>${JSON.stringify(headers)}</Message>`);
    });

    const { message } = await failureOf(blobs.get("key"));

    expect(message).toMatch(/307\. Redirects are not followed/);
    expect(message).not.toMatch(/canary/i);
    expect(urls).toEqual(["/bucket/key"]);
  });

  test("a store that switches protocols fails the call", async () => {
    const blobs = await storeOnMock((_request, response) =>
      response.writeHead(101, { connection: "upgrade", upgrade: "other" }).end(),
    );
    await expect(blobs.get("key")).rejects.toThrow(/no usable answer/);
  });

  test("a call to a silent store ends with its signal", async () => {
    const stop = new AbortController();
    const blobs = await storeOnMock(() => stop.abort());
    await expect(blobs.put("key", BYTES, stop.signal)).rejects.toMatchObject({ name: "AbortError" });
  });

  test("on AWS a bucket is named in the host, unless its certificate would not cover that", () => {
    const at = (name: string) => urlOf({ name, prefix: "", region: "eu-west-1" }).href;
    expect(at("data")).toBe("https://data.s3.eu-west-1.amazonaws.com/");
    expect(at("my.data")).toBe("https://s3.eu-west-1.amazonaws.com/my.data/");
  });
});
