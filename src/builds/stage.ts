/** An image under construction. Each step that writes runs in a sandbox of its own, unless its result is cached. */
import { hash } from "node:crypto";
import { posix } from "node:path";
import { invalid } from "../errors.ts";
import type { FileSet } from "../file-set.ts";
import type { CustomImage } from "../layers/stack.ts";
import type { OciConfig } from "../oci/image.ts";
import { BUSYBOX, script } from "../templates/toolbox.ts";
import type { Commission, Workbench } from "../templates/workbench.ts";
import { fingerprint, type Ids, place, type Placing, select } from "./copy.ts";
import { keyOfLoan, lend, type Loan } from "./loans.ts";
import type { MatchingTime } from "./matching-time.ts";
import type { Workshop } from "./workshop.ts";

export const ROOT: Ids = { uid: 0, gid: 0 };
const PACKED = "/.glovebox-packed.tar";
export const MAX_ENV_BYTES = 120 * 1024;

/** Its arguments, its variables' values and its files may hold `${e2b.secrets.NAME}`, which becomes that secret's placeholder. */
export interface Run {
  argv: string[];
  /** Absent means the stage's. */
  user?: string | undefined;
  /** For this command only. */
  env?: Record<string, string> | undefined;
  /** Executable files that are there for this command only, by absolute path. */
  files?: Record<string, string> | undefined;
  loans?: Loan[] | undefined;
  isOffline?: boolean | undefined;
}

export interface Copy {
  patterns: string[];
  /** A relative one is under the stage's folder. */
  destination: string;
  /** A user, and optionally `:` and a group. Absent means that each file keeps its own. */
  owner?: string | undefined;
  mode?: number | undefined;
  imposes?: Placing["imposes"];
  /** For one of several copies that share a limit. */
  time?: MatchingTime | undefined;
}

function mapValues(pairs: Record<string, string>, change: (value: string) => string): Record<string, string> {
  return Object.fromEntries(Object.entries(pairs).map(([key, value]) => [key, change(value)]));
}

export class Stage {
  /** Replace it to change its user, variables or start. */
  image: CustomImage;
  /** What an OCI image said of itself, if the stage began with one. */
  readonly inherited: OciConfig | undefined;
  /** Says more of why its first start failed, if the recipe can. */
  explainStart: ((cause: unknown) => unknown) | undefined;
  readonly #workshop: Workshop;
  /** Stands for all the steps so far, including those that left no layer. */
  #history = "";

  constructor(workshop: Workshop, image: CustomImage, inherited?: OciConfig) {
    this.#workshop = workshop;
    this.image = image;
    this.inherited = inherited;
  }

  /** Goes on from here, and leaves this one as it is. */
  fork(): Stage {
    const fork = new Stage(this.#workshop, this.image, this.inherited);
    fork.#history = this.#history;
    return fork;
  }

  /** One that names a secret is there for the build only. */
  setVariables(variables: Record<string, string>): void {
    const bad = Object.entries(variables).find(
      ([name, value]) => !/^[^=\0]+$/.test(name) || value.includes("\0"),
    );
    if (bad)
      throw invalid(
        `${JSON.stringify(bad[0])} cannot be a variable: its name is empty or holds "=", or it holds a NUL.`,
      );
    const env = { ...this.image.env, ...variables };
    if (Buffer.byteLength(JSON.stringify(env)) > MAX_ENV_BYTES)
      throw invalid(`The variables take over ${MAX_ENV_BYTES / 1024} KiB. Put large values in a file.`);
    this.image = { ...this.image, env };
  }

  async run({
    argv,
    user = this.image.user,
    env,
    files = {},
    loans = [],
    isOffline = false,
  }: Run): Promise<void> {
    const asked = { argv, user, cwd: this.image.workdir ?? "~", env: { ...this.image.env, ...env }, files };
    const { grant, connector } = this.#workshop.openSecrets();
    const granted = {
      ...asked,
      argv: argv.map(grant),
      env: mapValues(asked.env, grant),
      files: mapValues(files, grant),
    };
    const connect = connector();
    const action = ["run", asked, isOffline, ...loans.map(keyOfLoan)];
    await this.#change(action, isOffline ? undefined : connect, async (bench) => {
      await lend(bench, loans);
      for (const [path, text] of Object.entries(granted.files))
        await bench.run({ argv: script("lend", "put", path), input: [Buffer.from(text)] });
      await bench.run({
        ...granted,
        env: { ...this.#workshop.environment, ...granted.env },
        onOutput: this.#workshop.log.addOutput,
      });
      if (loans.length + Object.keys(files).length > 0) await bench.run({ argv: script("lend", "take") });
    });
  }

  /** Makes the folder if it is missing, for the stage's user. */
  async setWorkdir(path: string): Promise<void> {
    const workdir = posix.resolve(await this.#absolute(path));
    const { uid, gid } = await this.identify(this.image.user);
    await this.#runScript(script("make-folder", workdir, `${uid}:${gid}`));
    this.image = { ...this.image, workdir };
  }

  /** Unless it is there. */
  async addUser(name: string, { withSudo = false } = {}): Promise<void> {
    if (!/^[a-z_][\w.-]{0,31}$/i.test(name))
      throw invalid(`"${name}" cannot name a user. Use up to 32 letters, digits, "_", "." and "-".`);
    await this.#runScript(script("add-user", name, ...(withSudo ? ["sudo"] : [])));
  }

  /** Fails if the stage has no such user or group. */
  async identify(user: string): Promise<Ids & { name: string; home: string }> {
    const argv = [BUSYBOX, "sh", "-c", 'id -u; id -g; echo "$USER"; echo "$HOME"'];
    const answer = await this.#workshop.recall(this.#keyOf(["identify", user]), () =>
      this.#workshop.visit(this.image, async (bench) => (await bench.ask({ argv, user })).slice(0, 4096)),
    );
    const [uid, gid, name = "", home] = answer.split("\n");
    return { uid: Number(uid) || 0, gid: Number(gid) || 0, name, home: home || "/" };
  }

  async copy(files: FileSet, { patterns, destination, owner, mode, imposes, time }: Copy): Promise<void> {
    const selection = select(files, patterns, time);
    const placing = {
      destination: await this.#absolute(destination),
      owner: await this.#idsOf(owner),
      mode,
      imposes,
    };
    await this.#change(["copy", fingerprint(selection, placing), placing], undefined, (bench) =>
      place(bench, files, selection, placing),
    );
  }

  /** What the patterns match in this stage, under its path from the root, to be copied into another. What Glovebox added is left out. */
  export(patterns: string[]): Promise<FileSet> {
    const relative = patterns.map((pattern) => posix.resolve("/", pattern).slice(1));
    return this.#workshop.recallFiles(this.#keyOf(["export", relative]), (store) =>
      this.#workshop.visit(this.image, async (bench) => {
        await bench.run({ argv: script("pack", PACKED, ...relative) });
        return store((await bench.guest.files.read({ user: "0:0" }, PACKED)).chunks);
      }),
    );
  }

  /** Starts it once, as a sandbox will, so that a start command that does not work fails the build. */
  async checkStart(): Promise<void> {
    const { start, env } = this.image;
    if (!start) return;
    await this.#workshop
      .tryStart(this.#keyOf(["start", start, env]), this.image, start)
      .catch((cause: unknown) => {
        throw this.explainStart?.(cause) ?? cause;
      });
  }

  async #idsOf(owner: string | undefined): Promise<Ids | undefined> {
    if (owner === undefined) return undefined;
    if (owner === "root") return ROOT;
    const { uid, gid } = await this.identify(/^\d+$/.test(owner) ? `${owner}:${owner}` : owner);
    return { uid, gid };
  }

  /** It ends in a slash if `path` can only mean a folder. */
  async #absolute(path: string): Promise<string> {
    const isFromHome = /^~(\/|$)/.test(path);
    const from = path.startsWith("/")
      ? "/"
      : (!isFromHome && this.image.workdir) || (await this.identify(this.image.user)).home;
    const absolute = posix.resolve(from, isFromHome ? `.${path.slice(1)}` : path);
    return /(^|\/)\.{0,2}$/.test(path) ? posix.join(absolute, "/") : absolute;
  }

  #runScript(argv: string[]): Promise<void> {
    return this.#change(argv, undefined, (bench) => bench.run({ argv }));
  }

  async #change(
    action: unknown,
    connect: Commission["connect"],
    work: (bench: Workbench) => Promise<void>,
  ): Promise<void> {
    const key = this.#keyOf(action);
    this.image = { ...this.image, layers: await this.#workshop.change(key, this.image, connect, work) };
    this.#history = key;
  }

  #keyOf(action: unknown): string {
    return hash("sha256", JSON.stringify([this.#history, this.image.baseId, this.image.layers, action]));
  }
}
