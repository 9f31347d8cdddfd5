import type { RuleSet } from "../gate/charter.ts";
import type { GateParts } from "../gate/parts.ts";
import type { RegistryOptions } from "../options.ts";
import type { Secrets } from "../teams/secrets.ts";
import type { Login, OciImage } from "./image.ts";
import type { Reference } from "./reference.ts";

interface Parts extends RegistryOptions {
  egress: GateParts;
  ruleSetsOf: (teamId: string) => RuleSet[];
  secrets: Secrets;
}

export class Registries {
  constructor(_parts: Parts) {}
  /** Fails with `invalid_argument`, saying why. */
  parse(text: string): Reference {
    throw new Error(text);
  }
  /** Nothing if it is malformed, or is short and there is no default registry. */
  parseIfImage(_text: string): Reference | undefined {
    return undefined;
  }
  resolve(
    _teamId: string,
    _reference: Reference,
    _options: { signal: AbortSignal; login?: Login | undefined },
  ): Promise<OciImage> {
    throw new Error("");
  }
  close(): void {}
}
