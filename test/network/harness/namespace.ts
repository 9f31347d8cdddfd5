/** A network namespace with no name, held by a child process, so that it goes when this process does. */
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import type { Socket as UdpSocket } from "node:dgram";
import { once } from "node:events";
import { type AddressInfo, createServer, type Server, type Socket } from "node:net";
import { join } from "node:path";
import { until } from "../../support/deadlines.ts";
import { CHECKOUT } from "../../support/server.ts";

const KEEPER = join(CHECKOUT, "test/network/harness/keeper.js");

interface Answer {
  id: number;
  isDone?: boolean;
  error?: string;
}

export class Namespace {
  readonly #keeper: ChildProcess;
  readonly #closers: (() => unknown)[] = [];
  #lastCall = 0;

  private constructor(keeper: ChildProcess) {
    this.#keeper = keeper.setMaxListeners(0);
  }

  /** It has a copy of the mounts too, so that files in /etc can be covered while cgroups stay in view. */
  static async create(): Promise<Namespace> {
    const keeper = spawn("unshare", ["--net", "--mount", "--propagation=slave", process.execPath, KEEPER], {
      stdio: ["ignore", "ignore", "inherit", "ipc"],
      env: { PATH: process.env.PATH },
      detached: true,
    });
    const [first] = await Promise.race([once(keeper, "message"), once(keeper, "exit")]);
    if (first !== "ready") throw new Error("Could not make a network namespace. The tests need root.");
    const namespace = new Namespace(keeper);
    namespace.run("ip link set lo up");
    return namespace;
  }

  get pid(): number {
    return this.#keeper.pid!;
  }

  /** Put in front of a command, this runs it inside. */
  get wrapper(): string[] {
    return ["nsenter", `--target=${this.pid}`, "--net", "--mount", "--"];
  }

  /** Runs a shell script inside. It blocks, so the script cannot talk to a mock in this process. */
  run(script: string): string {
    const [program, ...args] = [...this.wrapper, "sh", "-ec", script];
    return execFileSync(program, args, { encoding: "utf8", stdio: "pipe" });
  }

  /** Starts a server program inside, and waits until it prints `readyText`. It ends with this process. */
  async startDaemon(command: string[], readyText: string, user = "root"): Promise<void> {
    const asUser = ["setpriv", `--reuid=${user}`, "--clear-groups", "--pdeathsig=QUIT", "--"];
    const [program, ...args] = [...this.wrapper, ...asUser, ...command];
    const daemon = spawn(program!, args, { stdio: ["ignore", "pipe", "pipe"] });
    const exited = once(daemon, "exit");
    this.#closers.push(() => daemon.kill("SIGQUIT") && exited);
    let output = "";
    for (const stream of [daemon.stdout, daemon.stderr]) stream.on("data", (text) => (output += text));
    await until(`${command[0]} to start`, () => {
      if (daemon.exitCode !== null) throw new Error(`${command.join(" ")} ended:\n${output}`);
      return output.includes(readyText);
    });
  }

  /** Makes a server of this process, of any kind, listen inside. */
  async listen<Kind extends Server>(server: Kind, address: string, port: number): Promise<Kind> {
    server.on("connection", (socket) => {
      socket.on("error", () => socket.destroy());
      this.#closers.push(() => socket.destroy());
    });
    this.#closers.push(() => server.close());
    await once(server.listen(await this.#call({ call: "listen", address, port })), "listening");
    return server;
  }

  async bindUdp(address: string, port: number): Promise<UdpSocket> {
    const socket = (await this.#call({ call: "bind", address, port })) as UdpSocket;
    this.#closers.push(() => socket.close());
    return socket;
  }

  async connect(address: string, port: number): Promise<Socket> {
    const socket = (await this.#call({ call: "connect", address, port })) as Socket;
    socket.allowHalfOpen = true;
    this.#closers.push(() => socket.destroy());
    return socket.on("error", () => socket.destroy());
  }

  /** Picks a free port on the machine's loopback, and joins it to the same port on the loopback inside. */
  async publishPort(): Promise<number> {
    const outside = createServer();
    await once(outside.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }), "listening");
    const { port } = outside.address() as AddressInfo;
    await this.#call({ call: "relay", port }, outside);
    outside.close();
    return port;
  }

  /** Has the keeper remove the server with this data folder, should this process be killed. */
  async adoptServer(home: string): Promise<void> {
    await this.#call({ call: "adoptServer", home });
  }

  /** Has the keeper remove a folder as it ends. */
  async adoptFolder(folder: string): Promise<void> {
    await this.#call({ call: "adoptFolder", folder });
  }

  async dispose(): Promise<void> {
    await Promise.all(this.#closers.map(async (close) => close()));
    this.#keeper.disconnect();
    await once(this.#keeper, "exit");
  }

  #call(message: object, handle?: Server): Promise<unknown> {
    const id = ++this.#lastCall;
    return new Promise((resolve, reject) => {
      let result: unknown;
      const onAnswer = (answer: Answer, socket: unknown): void => {
        if (answer.id !== id) return;
        result ??= socket;
        if (!answer.isDone && !answer.error) return;
        this.#keeper.off("message", onAnswer);
        if (answer.error) reject(new Error(answer.error));
        else resolve(result);
      };
      this.#keeper.on("message", onAnswer).send({ id, ...message }, handle);
    });
  }
}
