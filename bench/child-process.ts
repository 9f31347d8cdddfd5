/** Both ends of the link to a script in `programs/`. Each script exits when the link closes. */
import { fork } from "node:child_process";
import { once } from "node:events";
import type { Server } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";

export interface Child extends AsyncDisposable {
  /** What the script sent when it was ready. */
  firstMessage: string;
  /** Sends a message and waits for the script's next one. */
  ask(): Promise<unknown>;
}

interface Placement {
  /** A command, such as `nsenter`, that becomes the script without forking. */
  wrapper?: string[];
  args?: string[];
}

/** `folder` is the script's working, home and temporary folder. */
export async function startChild(
  name: string,
  folder: string,
  { wrapper = [], args = [] }: Placement = {},
): Promise<Child> {
  const [execPath, ...execArgv] = [...wrapper, process.execPath];
  const child = fork(join(import.meta.dirname, `${name}.js`), args, {
    cwd: folder,
    env: { PATH: process.env.PATH, HOME: folder, TMPDIR: folder },
    execPath,
    execArgv,
  });
  const exited = once(child, "exit");
  const nextMessage = async (): Promise<unknown> => {
    const ended = exited.then(() => Promise.reject(new Error(`The ${name} process ended early.`)));
    return (await Promise.race([once(child, "message"), ended]))[0];
  };
  return {
    firstMessage: String(await nextMessage()),
    ask() {
      child.send("go");
      return nextMessage();
    },
    async [Symbol.asyncDispose]() {
      if (child.connected) child.disconnect();
      await exited;
    },
  };
}

/** Listens on loopback and sends the URL. Connections stay open between rounds, as they do with Glovebox. */
export function serveParent(server: Server): void {
  server.keepAliveTimeout = 600_000;
  server.listen(0, "127.0.0.1", () => {
    process.send!(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  });
  process.on("disconnect", () => process.exit());
}
