/** References, settings, compression and archives, without a server. */
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { createSecureContext } from "node:tls";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, onTestFinished, test } from "vitest";
import { checkFlags } from "../../src/cli/settings/values.ts";
import type { FileSet } from "../../src/file-set.ts";
import { Dialer } from "../../src/gate/dialer.ts";
import { Fence } from "../../src/gate/fence.ts";
import { Resolver } from "../../src/gate/resolver.ts";
import { readArchive } from "../../src/oci/archive.ts";
import { decompressed } from "../../src/oci/compression.ts";
import type { OciImage } from "../../src/oci/image.ts";
import { parseReference } from "../../src/oci/reference.ts";
import { Registries } from "../../src/oci/registries.ts";
import { sha256 } from "../support/data.ts";
import { scaled } from "../support/deadlines.ts";
import { statusField } from "../support/host.ts";
import {
  ARCHITECTURE,
  blobOf,
  descriptorOf,
  type Entry,
  imageOf,
  indexOf,
  layerOf,
  tarOf,
} from "../support/registry.ts";
import { SEED } from "../support/seeds.ts";
import { layoutOf, oldSaveOf, pathOf } from "./archives.ts";
import { MockRegistry } from "./mock-registry.ts";

const DIGEST = `sha256:${"ab".repeat(32)}`;
const { signal } = new AbortController();

async function diffIdsRead({ layers }: OciImage): Promise<string[]> {
  const tars = await Promise.all(layers.map((layer) => buffer(layer.open(signal, () => undefined))));
  return tars.map((tar) => `sha256:${sha256(tar)}`);
}

describe("a reference", () => {
  test.for([
    ["python", "docker.io/library/python:latest"],
    [" grafana/loki:3.0-RC_1\r\n", "docker.io/grafana/loki:3.0-RC_1"],
    ["index.docker.io/alpine:3", "docker.io/library/alpine:3"],
    ["GHCR.io/a/b/c__d", "ghcr.io/a/b/c__d:latest"],
    ["localhost/a", "localhost/a:latest"],
    ["registry:5000/a", "registry:5000/a:latest"],
    ["[::1]:5000/a:1", "[::1]:5000/a:1"],
    [`a:1@${DIGEST}`, `docker.io/library/a@${DIGEST}`],
  ])("%j is %s", ([given, text]) => expect(parseReference(given!, "docker.io").text).toBe(text));

  test.for([
    ["Python:3", /lower-case/],
    ["a/../b:1", /lower-case/],
    ["a:", /a tag has/],
    ["a:1?x", /a tag has/],
    ["a@sha256:ab", /64 hexadecimal/],
    ["https://ada:hunter2@ghcr.io/a", /^"https:\/\/ghcr.io\/a".*scheme/],
    ["host:99999/a", /no host name/],
    ["a/b:1", /has no default one/],
  ] as const)("%j is refused", ([given, message]) =>
    expect(() => parseReference(given, undefined)).toThrow(message),
  );

  test("in full stands for itself, whatever the default registry", () => {
    const pieces = fc.constantFrom(
      "a",
      "0",
      "B",
      ".",
      "/",
      "/",
      ":",
      "-",
      "docker.io",
      "localhost",
      `@${DIGEST}`,
    );
    const references = fc
      .sample(fc.array(pieces, { maxLength: 7 }), { seed: SEED, numRuns: 1000 })
      .flatMap((parts) => {
        try {
          return [parseReference(parts.join(""), "docker.io")];
        } catch {
          return [];
        }
      });
    expect(references.length).toBeGreaterThan(50);
    for (const reference of references)
      expect(parseReference(reference.text, undefined)).toEqual({ ...reference, isShort: false });
  });
});

test("the settings for registries are checked, and checking twice changes nothing", () => {
  const checked = checkFlags({
    defaultRegistry: "https://Registry.example.com/",
    registry: ["http://127.0.0.1:5000/v2/"],
    registryMirror: ["https://m.example.com", "GHCR.io=https://m.example.com/ghcr/"],
  });
  expect(checked).toEqual({
    defaultRegistry: "registry.example.com",
    registry: ["http://127.0.0.1:5000"],
    registryMirror: ["docker.io=https://m.example.com/", "ghcr.io=https://m.example.com/ghcr"],
  });
  expect(checkFlags(checked)).toEqual(checked);

  expect(() => checkFlags({ defaultRegistry: "example.com/team" })).toThrow(/--default-registry: .*no path/);
  expect(() => checkFlags({ registry: ["127.0.0.1:5000"] })).toThrow(/--registry: Expected an http/);
  expect(() => checkFlags({ registryMirror: ["https://a:hunter2@m.example.com"] })).toThrow(
    /^(?!.*hunter2).*no login/,
  );
  expect(() => checkFlags({ maxImageSize: 0 })).toThrow(/--max-image-size: 0 would refuse/);
});

describe("decompression", () => {
  const PLAIN = Buffer.alloc(2 ** 21, "glovebox");
  const zstd = (...flags: string[]) => execFileSync("zstd", flags, { input: PLAIN });
  const read = (...chunks: Buffer[]) => buffer(decompressed(Readable.from(chunks)));
  const runningZstds = () =>
    readFileSync(`/proc/self/task/${process.pid}/children`, "utf8")
      .split(" ")
      .filter((pid) => pid && statusField(Number(pid), "Name") === "zstd");

  test.for(["gzip", "zstd"])(
    "of %s goes by the first bytes, and passes on failures and stops",
    async (format) => {
      const packed = format === "gzip" ? gzipSync(PLAIN) : zstd();
      const whole = await read(packed.subarray(0, 1), packed.subarray(1), packed);
      expect(whole.equals(Buffer.concat([PLAIN, PLAIN]))).toBe(true);
      await expect(read(packed.subarray(0, -9))).rejects.toMatchObject({ code: "invalid_argument" });

      async function* failing() {
        yield packed;
        throw new Error("the source failed");
      }
      await expect(buffer(decompressed(failing()))).rejects.toThrow("the source failed");

      let isClosed = false;
      async function* endless() {
        try {
          for (;;) yield packed;
        } finally {
          isClosed = true;
        }
      }
      const output = decompressed(endless());
      await output.next();
      expect(runningZstds()).toHaveLength(format === "zstd" ? 1 : 0);
      await output.return(undefined);
      await expect.poll(() => [isClosed, runningZstds()]).toEqual([true, []]);
    },
  );

  test("takes padded gzip and short plain input, and bounds zstd's window", async () => {
    expect(await read(gzipSync("a"), Buffer.alloc(99), Buffer.alloc(99))).toEqual(Buffer.from("a"));
    expect([await read(), await read(Buffer.from("a"))].map(String)).toEqual(["", "a"]);
    const greedy = zstd();
    // The frame's window, raised to 1 GiB.
    greedy[5] = (30 - 10) << 3;
    await expect(read(greedy)).rejects.toThrow(/window of over 128MiB/);
  });
});

describe("an archive", async () => {
  const [shared, own] = [await layerOf({ shared: "" }, "none"), await layerOf({ own: "" }, "none")];
  const first = await imageOf([shared], { config: { WorkingDir: "app/", User: "", Env: null } });
  const second = await imageOf([shared, own, shared]);
  const both: Parameters<typeof layoutOf>[0] = [
    ["first:1", first],
    ["ghcr.io/a/second:latest", second],
  ];

  function filesOf(entries: Record<string, Entry>, top = ""): FileSet {
    const bytesAt = (path: string) => Buffer.from(entries[path.slice(top.length)] as string);
    const common = { mode: 0, uid: 0, gid: 0, mtimeMs: 0, size: 0, content: "" };
    const files = Object.entries(entries).map(([name, entry]) => {
      const path = top + name;
      if (typeof entry === "object" && "linkname" in entry)
        return { ...common, path, type: "symlink" as const, content: entry.linkname! };
      return {
        ...common,
        path,
        type: "file" as const,
        size: bytesAt(path).length,
        content: sha256(bytesAt(path)),
      };
    });
    const folders = [".", top.slice(0, -1)]
      .filter(Boolean)
      .map((path) => ({ ...common, path, type: "directory" as const }));
    return { entries: [...folders, ...files], read: ({ path }) => Readable.from([bytesAt(path)]) };
  }
  const read = async (entries: Record<string, Entry>, name?: string) =>
    diffIdsRead(await readArchive(filesOf(entries), name));

  test.for([layoutOf, oldSaveOf])("of either form gives the image that is named", async (formOf) => {
    const entries = formOf(both);
    expect(await read(entries, "ghcr.io/a/second")).toEqual(
      [shared, own, shared].map(({ diffId }) => diffId),
    );
    expect(
      await readArchive(
        filesOf(
          formOf([
            ["a:1", first],
            ["a:2", first],
          ]),
          "folder/",
        ),
        undefined,
      ),
    ).toMatchObject({
      id: first.config.digest,
      config: { workdir: "/app", user: undefined, env: {} },
    });
    await expect(read(entries)).rejects.toThrow(/several images.*first:1, ghcr.io\/a\/second/);
    await expect(read(entries, "third")).rejects.toMatchObject({ code: "not_found" });

    const replaced = (victim: Buffer, bytes: Buffer) =>
      Object.fromEntries(
        Object.entries(entries).map(([path, entry]) => [path, entry === victim ? bytes : entry]),
      );
    await expect(read(replaced(shared.bytes, await tarOf({ sharey: "" })), "first:1")).rejects.toThrow(
      /layer .* does not match/,
    );
    await expect(
      read(replaced(first.config.bytes, first.config.bytes.toReversed() as Buffer), "first:1"),
    ).rejects.toThrow(/configuration does not match/);
  });

  test("from a new Docker may nest an index, and lack other platforms' blobs", async () => {
    const index = indexOf([
      ["linux/s390x", second],
      [`linux/${ARCHITECTURE}`, first],
    ]);
    const annotations = {
      "io.containerd.image.name": "docker.io/library/first:1",
      "org.opencontainers.image.ref.name": "1",
    };
    const entries = {
      ...layoutOf([["", first]]),
      [pathOf(index)]: index.bytes,
      "index.json": `\uFEFF${JSON.stringify({ manifests: [{ ...descriptorOf(index), annotations }] })}`,
    };
    expect(await read(entries, "first:1")).toEqual([shared.diffId]);
  });

  test("that holds no image to run is refused in words", async () => {
    const alone = async (...image: Parameters<typeof imageOf>) => layoutOf([["a", await imageOf(...image)]]);
    const chart = blobOf("", {
      config: { ...descriptorOf(first.config), mediaType: "application/vnd.cncf.helm.config.v1+json" },
    });
    const cases: [Record<string, Entry>, RegExp][] = [
      [{ "etc/passwd": "", "bin/sh": "" }, /"docker export" is not/],
      [{ "index.json": "<html>", other: "" }, /index.json is not JSON/],
      [
        { ...oldSaveOf([["a", first]]), "00/layer.tar": { linkname: "../../etc/passwd" } },
        /lacks the file "00\/layer.tar"/,
      ],
      [{ ...oldSaveOf([["a", first]]), "00/layer.tar": { linkname: "layer.tar" } }, /lacks the file/],
      [layoutOf([["a", { ...first, manifest: chart }]]), /not an image that can be run.*helm/],
      [
        await alone([{ ...shared, mediaType: `${shared.mediaType}+encrypted` }]),
        /not an image that can be run/,
      ],
      [await alone(Array(129).fill(shared)), /129 layers, and the limit is 128/],
      [await alone([], { config: { Env: ["A=\0"] } }), /config.Env.0.*NUL/],
      [await alone([], { config: { Env: [`A=${"a".repeat(128 * 1024)}`] } }), /variables are too large/],
      [await alone([{ ...shared, diffId: "sha256:../a" }]), /no sha256 or sha512 digest/],
    ];
    for (const [entries, message] of cases)
      await expect(read(entries)).rejects.toMatchObject({
        code: "invalid_argument",
        message: expect.stringMatching(message),
      });
  });
});

test("a registry that stalls is asked again, and one that keeps failing is given up", async () => {
  const [mock, image] = [new MockRegistry(), await imageOf([{ a: "" }])];
  mock.add("app:1", image);
  const http = createServer(mock.handler).listen(0, "127.0.0.1");
  await once(http, "listening");
  const host = `127.0.0.1:${(http.address() as AddressInfo).port}`;
  const ownPorts = new Set<number>();
  const fence = new Fence({ allowPrivate: [], mirrors: [], ownPorts });
  const trust = () => createSecureContext();
  const settings = {
    registry: [`http://${host}`],
    egress: { fence, trust, resolver: new Resolver([], "/etc/hosts"), dialer: new Dialer({}, fence, trust) },
    ruleSetsOf: () => [],
    secrets: { loginFor: () => undefined },
    patience: { stallMs: scaled(700), firstRetryMs: 1 },
  };
  const registries = new Registries(settings);
  onTestFinished(() => {
    registries.close();
    http.close().closeAllConnections();
  });
  const resolve = () => registries.resolve("team", registries.parse(`${host}/app:1`), { signal });
  const stalled = new Set<string>();
  mock.fault = ({ url }, response, blob) => {
    if (stalled.has(url!) || blob === image.config) return false;
    if (blob !== image.manifest) response.write(blob!.bytes.subarray(0, 20));
    return stalled.add(url!);
  };

  expect(await diffIdsRead(await resolve())).toEqual([image.layers[0]!.diffId]);

  let asked = 0;
  mock.fault = (_, response) => ++asked && response.writeHead(502).end("<html>");
  await expect(resolve()).rejects.toMatchObject({
    code: "registry_unavailable",
    message: `${host} answered 502.`,
  });
  expect(asked).toBe(5);

  // A mirror that is down must not use up the tries while the registry is waited for.
  const mirrored = new Registries({
    ...settings,
    registryMirror: [`${host}=http://${host.replace("127.0.0.1", "localhost")}/down`],
  });
  onTestFinished(() => mirrored.close());
  const limits = [{ "retry-after": "1" }];
  mock.fault = ({ url }, response) =>
    url!.includes("/down/")
      ? response.writeHead(502).end()
      : limits[0] && response.writeHead(429, limits.pop()).end();
  expect((await mirrored.resolve("team", mirrored.parse(`${host}/app:1`), { signal })).id).toBe(
    image.config.digest,
  );

  ownPorts.add((http.address() as AddressInfo).port);
  await expect(resolve()).rejects.toThrow(/that is the Glovebox API/);
});
