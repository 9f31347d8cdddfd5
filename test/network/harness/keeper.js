// The process that holds a namespace open and makes sockets in it. It ends when its parent does.
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { readFileSync, rmSync } from "node:fs";
import { connect, createServer, isIPv6 } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const homes = [];
const folders = [];

const CALLS = {
  async listen({ address, port }) {
    const server = createServer();
    await once(server.listen({ host: address, port, backlog: 4096 }), "listening");
    return server;
  },

  async bind({ address, port }) {
    const socket = createSocket(isIPv6(address) ? "udp6" : "udp4");
    await once(socket.bind(port, address), "listening");
    return socket;
  },

  async connect({ address, port }) {
    // Paused, so that a server's first bytes wait for the parent.
    const socket = connect(port, address).pause();
    await once(socket, "connect");
    return socket;
  },

  /** `outside` listens in the parent's namespace. */
  relay({ port }, outside) {
    const options = { allowHalfOpen: true, noDelay: true };
    createServer(options, (client) => {
      const upstream = connect({ ...options, host: "127.0.0.1", port });
      client.on("error", () => upstream.destroy());
      upstream.on("error", () => client.destroy());
      client.pipe(upstream).pipe(client);
    }).listen(outside);
  },

  adoptServer({ home }) {
    homes.push(home);
  },

  adoptFolder({ folder }) {
    folders.push(folder);
  },
};

async function answer({ id, call, ...details }, handle) {
  try {
    const socket = await CALLS[call](details, handle);
    process.send({ id }, socket, () => {
      // Closed before the parent hears that it is ready, so that nothing arrives here in its place.
      socket?.close?.();
      process.send({ id, isDone: true });
    });
  } catch (error) {
    process.send({ id, error: error.message });
  }
}

/** A parent that was killed leaves its server running, and a server's sandboxes would outlive it. */
async function removeServer(home) {
  const { url, controlToken, pid } = JSON.parse(readFileSync(join(home, "clients/0.json"), "utf8"));
  const headers = { Authorization: `Bearer ${controlToken}`, "Content-Type": "application/json" };
  await fetch(`${url}/control/stop`, { method: "POST", headers, body: '{"killSandboxes":true}' });
  try {
    while (readFileSync(`/proc/${pid}/cmdline`).length > 0) await sleep(50);
  } finally {
    rmSync(home, { recursive: true, force: true });
  }
}

async function leave() {
  await Promise.allSettled(homes.map(removeServer));
  for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
  process.exit();
}

process.on("message", (message, handle) => void answer(message, handle));
process.on("disconnect", () => void leave());
process.send("ready");
