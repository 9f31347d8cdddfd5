/** The floor: the SDK's calls against a server that does nothing, then the login shell that the SDK asks for. */
import { Sandbox } from "e2b";
import { startChild } from "../child-process.ts";
import { createAndGreet } from "../first-output.ts";
import { GREET, greet } from "../greeting.ts";
import type { Contender } from "../sampling.ts";
import { findBaseImage } from "./base-image.ts";
import { type Launcher, startLauncher } from "./launcher.ts";

export class Floor {
  readonly #bash: Launcher;
  readonly #sdk;

  constructor(nullServerUrl: string, bash: Launcher) {
    this.#bash = bash;
    this.#sdk = { apiUrl: nullServerUrl, sandboxUrl: nullServerUrl, apiKey: "e2b_00", retries: 0 };
  }

  /** The caller kills the sandbox, as it does a real one. */
  async firstOutput() {
    const { sandbox, createMs, firstOutputMs } = await createAndGreet(this.#sdk);
    const bashMs = await this.#bash.run();
    return { sandbox, createMs, bashMs, firstOutputMs: firstOutputMs + bashMs };
  }

  creates(): Contender {
    return {
      sample: async () => {
        const { sandbox, createMs, bashMs, firstOutputMs } = await this.firstOutput();
        await sandbox.kill();
        return { floor: firstOutputMs, "floor: create alone": createMs, "floor: bash alone": bashMs };
      },
    };
  }

  async commands(): Promise<Contender> {
    const sandbox = await Sandbox.create(this.#sdk);
    return {
      sample: async () => {
        const { firstOutputMs } = await greet(sandbox);
        const bashMs = await this.#bash.run();
        return { floor: firstOutputMs + bashMs, "floor: bash alone": bashMs };
      },
    };
  }
}

export function startNullServer(folder: string) {
  return startChild("null-server", folder);
}

/** The image's own bash and profile, as its user, in a chroot that is entered once. */
export async function startBareBash(folder: string): Promise<Launcher> {
  return startLauncher({ folder, ...(await findBaseImage()), command: ["/bin/bash", "-l", "-c", GREET] });
}
