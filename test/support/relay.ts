import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";

/** A TCP relay in front of a server, so that a test can break the network between it and a client. */
export async function startRelay(serverUrl: string) {
  const { hostname, port } = new URL(serverUrl);
  const sockets = new Set<Socket>();
  const relay = createServer((client) => {
    const upstream = connect(Number(port), hostname);
    for (const socket of [client, upstream]) {
      sockets.add(socket);
      socket.on("error", () => socket.destroy());
    }
    client.pipe(upstream).pipe(client);
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");

  return {
    url: `http://127.0.0.1:${(relay.address() as AddressInfo).port}`,
    /** Drops every connection and accepts no more. */
    cut() {
      relay.close();
      for (const socket of sockets) socket.destroy();
    },
  };
}
