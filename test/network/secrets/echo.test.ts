/** A host that repeats the value gives the sandbox only the placeholder. */
import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { createServer as createHttpsServer } from "node:https";
import { createServer } from "node:net";
import { brotliCompressSync, deflateSync, gzipSync } from "node:zlib";
import { Metadata, Server, ServerCredentials, status } from "@grpc/grpc-js";
import { Secret } from "e2b";
import { expect } from "vitest";
import { background, sh } from "../../support/shell.ts";
import { curl, node } from "../harness/clients.ts";
import type { MockHost } from "../harness/mock-host.ts";
import { newValue, seen, storeSecret, test, VERSIONS } from "./fixtures.ts";

const KEY = '-H "X-Key: $TOKEN"';
const ENCODERS = { gzip: gzipSync, deflate: deflateSync, br: brotliCompressSync };

test.for(VERSIONS)(
  "in the head, the body and the trailers, with %s",
  async (version, { network, holder }) => {
    const site = await network.site({
      handler({ headers, httpVersion, url }, response) {
        const key = headers["x-key"] as string;
        if (httpVersion === "1.1") response.statusMessage = `Not ${key}`;
        response.statusCode = 401;
        response.setHeader("Set-Cookie", [`a=${key}`, `b=${key}`]);
        if (url === "/whole") return response.end(`<${key}${key}>`);
        response.write(`<${key}${key}>`);
        response.addTrailers({ "x-last": key });
        return response.end();
      },
    });
    const { sandbox, placeholder, value } = await holder({ hosts: site.name });

    for (const path of ["/whole", "/streamed"]) {
      const { body, exitCode } = await curl(sandbox, `${version} -D - ${KEY} https://${site.name}${path}`);
      expect(exitCode).toBe(0);
      expect(body).not.toContain(value);
      const parts = [`a=${placeholder}`, `b=${placeholder}`, `<${placeholder}${placeholder}>`];
      if (version === "--http1.1") parts.push(`401 Not ${placeholder}`);
      if (path === "/streamed") parts.push(`x-last: ${placeholder}`);
      for (const part of parts) expect(body).toContain(part);
    }
  },
);

test("in a body that is compressed though the gate asked for none", async ({ network, holder }) => {
  const site = await network.site({
    handler({ url, headers }, response) {
      const encoding = url!.slice(1);
      const encode = ENCODERS[encoding as keyof typeof ENCODERS] ?? String;
      response
        .writeHead(200, { "Content-Encoding": encoding })
        .end(encode(`<${headers["x-key"] as string}>`));
    },
  });
  const { sandbox, placeholder } = await holder({ hosts: site.name });

  for (const version of VERSIONS) {
    const get = (path: string) =>
      curl(sandbox, `${version} --compressed ${KEY} https://${site.name}/${path}`);
    for (const encoding of Object.keys(ENCODERS)) expect((await get(encoding)).body).toBe(`<${placeholder}>`);
    expect(await get("zstd")).toMatchObject({ status: 502, body: expect.stringContaining("withheld") });
  }
  expect(new Set(seen(site, "accept-encoding"))).toEqual(new Set(["identity"]));
});

test("escaped, encoded or trimmed", async ({ network, holder }) => {
  const site = await network.site({
    handler({ headers }, response) {
      const misread = headers["x-key"] as string;
      const key = Buffer.from(misread, "latin1").toString();
      const json = JSON.stringify(key).slice(1, -1);
      const texts = [
        key,
        json,
        json.replaceAll("/", "\\/"),
        json.replace("<", "\\u003c").replaceAll(">", "\\u003e"),
      ];
      const escaped = [json.replace("é", "\\u00e9"), encodeURIComponent(key), misread];
      const encoded = ["", "a", "ab"].map((start) => Buffer.from(`${start}${key} and the rest`));
      const base64 = encoded.flatMap((bytes) => [bytes.toString("base64"), bytes.toString("base64url")]);
      response.end([headers.authorization, ...texts, ...escaped, ...base64].join("\n"));
    },
  });
  const value = ` ${newValue()}"/<é???>>>~~~ `;
  const { sandbox, placeholder } = await holder({ hosts: site.name }, { value });

  const { body } = await curl(sandbox, `${KEY} -u "ada:$TOKEN" https://${site.name}`);

  const [basic, ...lines] = body.split("\n");
  expect(basic).toBe(`Basic ${btoa(`ada:${placeholder}`)}`);
  expect(lines.slice(0, 7)).toEqual(Array(7).fill(placeholder));
  // The characters at each edge mix two bytes' bits, so they stay as they were.
  const decoded = lines.slice(7).map((line) => Buffer.from(line, "base64").toString("latin1"));
  const readable = new RegExp(`${placeholder.slice(1, -1)}.{1,3} and the rest$`, "s");
  expect(decoded).toEqual(Array(6).fill(expect.stringMatching(readable)));
});

test("in Basic credentials that hold two secrets", async ({ network, server, create }) => {
  const site = await network.site({
    handler: ({ headers }, response) => response.end(headers.authorization),
  });
  const scope = { hosts: site.name };
  const [user, pass] = [await storeSecret(server, scope), await storeSecret(server, scope)];
  const sandbox = await create({ envs: { LOGIN: Secret.fill(user.name), PASS: Secret.fill(pass.name) } });

  const { body } = await curl(sandbox, `-u "$LOGIN:$PASS" https://${site.name}`);

  expect(seen(site)).toEqual([`Basic ${btoa(`${user.value}:${pass.value}`)}`]);
  expect(body).toBe(`Basic ${btoa(`${user.placeholder}:${pass.placeholder}`)}`);
});

test.for(VERSIONS)(
  "in events, which arrive one by one and may be cut anywhere, with %s",
  async (version, { network, holder }) => {
    const site = await network.site();
    const opened = new Promise<ServerResponse>((resolve) => {
      site.handler = (_request, response) => resolve(response);
    });
    const { sandbox, placeholder, value } = await holder({ hosts: site.name });
    const command = await background(sandbox, `curl -sSN -D - ${version} ${KEY} https://${site.name}`);
    const response = await opened;
    const arrives = (text: string) => expect.poll(() => command.stdout.slice(-text.length)).toBe(text);

    response.writeHead(200, { "Content-Type": "text/event-stream" }).flushHeaders();
    await arrives("\r\n\r\n");
    for (const cut of [1, 20, value.length - 1]) {
      response.write(`data: ${cut} ${value.slice(0, cut)}`);
      await arrives(`data: ${cut} `);
      response.write(`${value.slice(cut)}\n\n`);
      await arrives(`data: ${cut} ${placeholder}\n\n`);
    }
    response.end("sk-");
    expect((await command.wait()).stdout).toMatch(/\n\nsk-$/);
  },
);

test("in a WebSocket's messages, pings and close", async ({ network, holder }) => {
  const site = await network.site();
  site.onWebSocket = (socket, { headers }) => {
    const key = headers["x-key"] as string;
    socket.send(`text ${key}`);
    socket.send(`split ${key.slice(0, 9)}`, { fin: false });
    socket.ping(key);
    socket.send(key.slice(9), { fin: true });
    socket.send(Buffer.from("-".repeat(200_000) + key));
    void once(socket, "message").then(([data]) => socket.close(4000, `${key} ${data.length}`));
  };
  const { sandbox, placeholder, value } = await holder({ hosts: site.name });
  const program = `
    import { WebSocket } from "ws";
    const socket = new WebSocket("wss://${site.name}", { headers: { "X-Key": process.env.TOKEN } });
    socket.on("open", () => socket.send(Buffer.alloc(300_000)));
    socket.on("message", (data, isBinary) => console.log(isBinary ? data.length + " " + data.subarray(200_000) : String(data)));
    socket.on("ping", (data) => console.log("ping " + data));
    socket.on("close", (code, reason) => console.log(code + " " + reason));`;

  const lines = (await node(sandbox, program)).split("\n");

  const fitted = placeholder.padEnd(value.length, "*").slice(0, value.length);
  expect(seen(site, "x-key")).toEqual([value]);
  expect(lines).toEqual([
    `text ${placeholder}`,
    `ping ${fitted}`,
    `split ${placeholder}`,
    `${200_000 + placeholder.length} ${placeholder}`,
    `4000 ${fitted} 300000`,
  ]);
});

test("in the answer to an upgrade that is declined, and no other upgrade is tried", async ({
  network,
  holder,
}) => {
  const site = network.host();
  await site.listen(
    443,
    createHttpsServer(site.identity, ({ headers }, response) =>
      response.writeHead(401).end(headers["x-key"]),
    ),
  );
  const { sandbox, placeholder } = await holder({ hosts: site.name });
  const upgrade = (protocol: string) =>
    curl(sandbox, `${KEY} -H "Connection: Upgrade" -H "Upgrade: ${protocol}" https://${site.name}`);

  expect(await upgrade("websocket")).toMatchObject({ exitCode: 0, status: 401, body: placeholder });
  expect(await upgrade("tcp")).toMatchObject({ isRefused: true });
  expect(await sh(sandbox, `curl -sS ${KEY} https://${site.name}`)).toBe(placeholder);
});

function grpcMethod(name: string, isStream: boolean) {
  const toBytes = (text: string) => Buffer.from(text);
  return {
    path: `/mock.Mock/${name}`,
    requestStream: isStream,
    responseStream: isStream,
    requestSerialize: toBytes,
    responseSerialize: toBytes,
    requestDeserialize: String,
    responseDeserialize: String,
  };
}

/** Every answer repeats the call's key. Returns the keys that it has seen. */
async function serveEchoingGrpc(host: MockHost): Promise<string[]> {
  const keys: string[] = [];
  const keyOf = ({ metadata }: { metadata: Metadata }) => keys[keys.push(String(metadata.get("x-key"))) - 1];
  const server = new Server();
  server.addService(
    { ask: grpcMethod("Ask", false), chat: grpcMethod("Chat", true), fail: grpcMethod("Fail", false) },
    {
      ask(call, reply) {
        const [key, trailers] = [keyOf(call), new Metadata()];
        trailers.set("x-last", key);
        reply(null, `<${key}>`, trailers);
      },
      chat(call) {
        const key = keyOf(call);
        call.on("data", (text) => call.write(`${text} ${key}`)).on("end", () => call.end());
      },
      fail: (call, reply) => reply({ code: status.UNAUTHENTICATED, details: `bad ${keyOf(call)}` }),
    },
  );
  const pair = { private_key: Buffer.from(host.identity.key), cert_chain: Buffer.from(host.identity.cert) };
  const injector = server.createConnectionInjector(ServerCredentials.createSsl(null, [pair]));
  await host.listen(
    443,
    createServer((socket) => injector.injectConnection(socket)),
  );
  return keys;
}

test("in gRPC's messages, errors and trailers", async ({ network, holder }) => {
  const host = network.host();
  const keys = await serveEchoingGrpc(host);
  const { sandbox, placeholder, value } = await holder({ hosts: host.name });
  const program = `
    import { once } from "node:events";
    import { Client, credentials, Metadata } from "@grpc/grpc-js";
    const client = new Client("${host.name}", credentials.createSsl());
    const metadata = new Metadata();
    metadata.set("x-key", process.env.TOKEN);
    for (const name of ["Ask", "Fail"]) {
      const call = client.makeUnaryRequest("/mock.Mock/" + name, Buffer.from, String, "hi", metadata,
        (error, reply) => console.log(reply ?? error.message));
      const [status] = await once(call, "status");
      console.log(status.code, ...status.metadata.get("x-last"));
    }
    const chat = client.makeBidiStreamRequest("/mock.Mock/Chat", Buffer.from, String, metadata);
    for (const text of ["one", "two"]) {
      chat.write(text);
      console.log((await once(chat, "data"))[0]);
    }
    chat.end();
    console.log((await once(chat, "status"))[0].code);
    client.close();`;

  const lines = (await node(sandbox, program)).split("\n");

  const fitted = placeholder.padEnd(value.length, "*").slice(0, value.length);
  expect(lines).toEqual([
    `<${fitted}>`,
    `0 ${placeholder}`,
    `16 UNAUTHENTICATED: bad ${placeholder}`,
    "16",
    `one ${fitted}`,
    `two ${fitted}`,
    "0",
  ]);
  expect(keys).toEqual([value, value, value]);
});
