/**
 * Two namespaces joined by a veth pair: a machine for the server, and "the internet", which owns every other
 * address. Neither has a link to the real network, so the public-looking addresses here lead only to mocks.
 */
import { chmodSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type ServerSettings, TestServer } from "../../support/server.ts";
import { Authority, type Identity } from "./authority.ts";
import { MockDns } from "./dns.ts";
import { MockHost } from "./mock-host.ts";
import { Namespace } from "./namespace.ts";
import type { Handler } from "./pages.ts";

/** The public addresses of the server's machine. */
export const MACHINE = { ipv4: "11.0.0.2", ipv6: "2a00:11::2" };
const ROUTER = { ipv4: "11.0.0.1", ipv6: "2a00:11::1" };
const RESOLVER = "10.53.0.1";

/** Below the machine's own range, from which the API's port is picked. */
const CLIENT_PORTS = "10000 32000";

const ADDRESSES = {
  public: (n: number) => `11.1.${n >> 8}.${n & 255}`,
  private: (n: number) => `10.1.${n >> 8}.${n & 255}`,
  shared: (n: number) => `100.64.${n >> 8}.${n & 255}`,
  linkLocal: (n: number) => `169.254.${1 + (n >> 8)}.${n & 255}`,
  public6: (n: number) => `2a00:12::${n}`,
  private6: (n: number) => `fd00:12::${n}`,
};

export type Range = keyof typeof ADDRESSES;

export interface HostOptions {
  /** Absent means a new one, such as `host7.test`. The gate caches names, so give each to one host only. */
  name?: string;
  /** More names for its certificate and, unless they are wildcards, for the resolver. */
  aliases?: string[];
  /** Where its address comes from. The default is `public`. */
  range?: Range;
  address?: string;
  /** Puts it on the server's machine, at one of that machine's addresses. */
  onMachine?: boolean;
  /** In place of a certificate from the network's authority. */
  identity?: Identity;
  handler?: Handler;
}

export interface NetworkServerSettings extends ServerSettings {
  /** Whether the network's authority is passed as `--extra-ca`, which is the default. */
  trustsAuthority?: boolean;
}

export class Network {
  readonly machine: Namespace;
  readonly internet: Namespace;
  /** The resolver in the machine's resolv.conf. */
  readonly dns: MockDns;
  readonly authority: Authority;
  /** For mocks' files. Any user may enter it. */
  readonly folder: string;
  #hostCount = 0;

  private constructor(machine: Namespace, internet: Namespace, dns: MockDns, folder: string) {
    this.machine = machine;
    this.internet = internet;
    this.dns = dns;
    this.folder = folder;
    this.authority = new Authority(folder);
  }

  static async create(): Promise<Network> {
    const [machine, internet] = await Promise.all([Namespace.create(), Namespace.create()]);
    const folder = mkdtempSync("/var/tmp/glovebox-network-");
    chmodSync(folder, 0o755);
    await internet.adoptFolder(folder);
    wire(machine, internet);
    coverResolverFiles(machine, folder);
    return new Network(machine, internet, await MockDns.start(internet, RESOLVER), folder);
  }

  /** The machine's /etc/hosts. Change it in place. */
  get hostsFile(): string {
    return join(this.folder, "hosts");
  }

  /** A host that the resolver knows, with no server yet. */
  host(options: HostOptions = {}): MockHost {
    const number = ++this.#hostCount;
    const { name = `host${number}.test`, aliases = [], range = "public", onMachine, handler } = options;
    const address = options.address ?? (onMachine ? MACHINE.ipv4 : ADDRESSES[range](number));
    const identity = options.identity ?? this.authority.issue(name, ...aliases, address);
    const host = new MockHost(onMachine ? this.machine : this.internet, name, address, identity);
    if (handler) host.handler = handler;
    for (const each of [name, ...aliases]) this.dns.set(each, [address]);
    return host;
  }

  /** A host with HTTP on port 80 and HTTPS on 443. */
  async site(options: HostOptions = {}): Promise<MockHost> {
    const host = this.host(options);
    await Promise.all([host.serveWeb(80, "http"), host.serveWeb(443, "https")]);
    return host;
  }

  /** The server has the same URL here as on its machine, so the SDK and the CLI work as with any other. */
  async startServer(settings: NetworkServerSettings = {}): Promise<TestServer> {
    const { trustsAuthority = true, flags = [], ...rest } = settings;
    const port = await this.machine.publishPort();
    const server = await TestServer.start({
      ...rest,
      wrapper: this.machine.wrapper,
      flags: [
        "--port",
        String(port),
        ...(trustsAuthority ? ["--extra-ca", this.authority.path] : []),
        ...flags,
      ],
    });
    await this.machine.adoptServer(server.home.root);
    return server;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }

  /** Dispose of its servers first. */
  async dispose(): Promise<void> {
    await Promise.all([this.machine.dispose(), this.internet.dispose()]);
  }
}

/** The settings under /proc/sys/net belong to the namespace that writes them. */
function wire(machine: Namespace, internet: Namespace): void {
  const configureLink = ({ ipv4, ipv6 }: typeof MACHINE): string => `
    echo 0 > /proc/sys/net/ipv6/conf/eth0/accept_dad
    ip address add ${ipv4}/30 dev eth0
    ip address add ${ipv6}/126 dev eth0 nodad
    ip link set eth0 up`;
  machine.run(`
    ip link add eth0 type veth peer name eth0 netns ${internet.pid}
    ${configureLink(MACHINE)}
    ip route add default via ${ROUTER.ipv4}
    ip route add default via ${ROUTER.ipv6}
    echo ${CLIENT_PORTS} > /proc/sys/net/ipv4/ip_local_port_range`);
  internet.run(`
    ${configureLink(ROUTER)}
    ip route add table local ${MACHINE.ipv4} dev eth0
    ip route add table local ${MACHINE.ipv6} dev eth0
    ip route add local 0.0.0.0/0 dev lo
    ip route add local ::/0 dev lo
    echo 1 > /proc/sys/net/ipv6/ip_nonlocal_bind`);
}

function coverResolverFiles(machine: Namespace, folder: string): void {
  const files = {
    "resolv.conf": `nameserver ${RESOLVER}\n`,
    hosts: "127.0.0.1 localhost\n::1 localhost\n",
    // Other sources, such as systemd's, would ask the real network through a Unix socket.
    "nsswitch.conf": readFileSync("/etc/nsswitch.conf", "utf8").replace(/^hosts:.*/m, "hosts: files dns"),
  };
  for (const [name, content] of Object.entries(files)) {
    writeFileSync(join(folder, name), content);
    machine.run(`mount --bind ${join(folder, name)} /etc/${name}`);
  }
}
