/** Debian's packages as plain files: the host's apt finds, checks and downloads them, and none is installed. */
import { mkdir, mkdtemp, readdir, symlink } from "node:fs/promises";
import { join } from "node:path";
import { runProgram } from "../program.ts";
import { chooseSources, configureApt } from "./debian-sources.ts";
import { buildEnvironment, transportOptions } from "./host-apt.ts";
import type { Recipe } from "./recipe.ts";

/** By package. */
export type Versions = Record<string, string>;

const NOTHING_INSTALLED = 'Dir::State::status "/dev/null";\nAPT::Install-Recommends "false";\n';

export class DebianArchive {
  readonly hasSecurityUpdates: boolean;
  readonly #env: NodeJS.ProcessEnv;
  readonly #scratch: string;

  private constructor(config: string, scratch: string, hasSecurityUpdates: boolean) {
    this.#env = { ...buildEnvironment(process.env), APT_CONFIG: config };
    this.#scratch = scratch;
    this.hasSecurityUpdates = hasSecurityUpdates;
  }

  /** Of the release that `base` is built from, and trusted by the same keys. */
  static async open(base: Recipe, scratch: string): Promise<DebianArchive> {
    const transport = await transportOptions(process.env);
    const sources = await chooseSources(base, transport, scratch, process.env);
    const config = await configureApt(sources, transport + NOTHING_INSTALLED, scratch);
    const archive = new DebianArchive(config, scratch, sources.includes(`${base.suite}-security`));
    await archive.#run(["apt-get", "update", "-qq", "--error-on=any"]);
    return archive;
  }

  /** Those of `names` that the mirror does not have for this architecture. */
  async lacking(names: string[]): Promise<string[]> {
    const policy = (await this.#run(["apt-cache", "policy", ...names])).join("\n");
    const offered = [...policy.matchAll(/^(\S+):\n.*\n\s+Candidate: \d/gm)].map(([, name]) => name);
    return names.filter((name) => !offered.includes(name));
  }

  /** The newest of these packages, and of all that they depend on. */
  async resolve(names: string[]): Promise<Versions> {
    const plan = (await this.#run(["apt-get", "install", "--simulate", "-qq", ...names])).join("\n");
    return Object.fromEntries(
      [...plan.matchAll(/^Inst (\S+) \((\S+)/gm)].map(([, name, version]) => [name, version]),
    );
  }

  /** Resolves with a new folder that has the packages' files. No package's scripts run. */
  async extract(versions: Versions, onDownload: () => void): Promise<string> {
    const downloads = await mkdtemp(join(this.#scratch, "debs-"));
    const wanted = Object.entries(versions).map(([name, version]) => `${name}=${version}`);
    await runProgram(["apt-get", "download", ...wanted], {
      env: this.#env,
      cwd: downloads,
      onLine: (line) => line.startsWith("Get:") && onDownload(),
    });
    const tree = await mkdtemp(join(this.#scratch, "tree-"));
    for (const file of await readdir(downloads))
      await this.#run(["dpkg-deb", "--extract", join(downloads, file), tree]);
    return tree;
  }

  #run(argv: string[]): Promise<string[]> {
    return runProgram(argv, { env: this.#env });
  }
}

/** Debian's programs look for their loader and libraries through these. */
export async function linkIntoUsr(tree: string): Promise<void> {
  for (const name of ["bin", "lib", "lib64", "sbin"]) {
    await mkdir(join(tree, "usr", name), { recursive: true });
    await symlink(join("usr", name), join(tree, name));
  }
}
