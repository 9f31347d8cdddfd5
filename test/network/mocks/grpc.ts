import { createServer } from "node:net";
import { Server, ServerCredentials, status } from "@grpc/grpc-js";
import type { MockHost } from "../harness/mock-host.ts";

const toBytes = (text: string) => Buffer.from(text);

function method(name: string, isStream: boolean) {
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

/** Serves `Shout`, `Chat` and `Fail` with TLS on port 443 and without on 50051. Messages are plain text. */
export async function serveGrpc(host: MockHost): Promise<void> {
  const server = new Server();
  server.addService(
    { shout: method("Shout", false), chat: method("Chat", true), fail: method("Fail", false) },
    {
      shout: (call, reply) => reply(null, call.request.toUpperCase()),
      chat: (call) => call.on("data", (text) => call.write(`re: ${text}`)).on("end", () => call.end()),
      fail: (_call, reply) => reply({ code: status.NOT_FOUND, details: "no such thing" }),
    },
  );
  const keys = { private_key: Buffer.from(host.identity.key), cert_chain: Buffer.from(host.identity.cert) };
  const ports = { 443: ServerCredentials.createSsl(null, [keys]), 50051: ServerCredentials.createInsecure() };
  for (const [port, credentials] of Object.entries(ports)) {
    const injector = server.createConnectionInjector(credentials);
    await host.listen(
      Number(port),
      createServer((socket) => injector.injectConnection(socket)),
    );
  }
}
