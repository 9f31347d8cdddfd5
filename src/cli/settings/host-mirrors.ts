/** `--mirror host`: the mirrors that this machine's own apt, npm and pip use. */
import { GloveboxError, messageOf } from "../../errors.ts";
import { MIRROR_KINDS, type Mirrors } from "../../options.ts";
import { note } from "../terminal.ts";
import { findDebianMirror, findSecurityMirror } from "./debian-mirror.ts";
import { checkMirrorUrl } from "./mirror-entry.ts";
import { findNpmRegistry, findPipIndex } from "./registries.ts";

/** Each gives nothing where the host uses the public default. */
const FINDERS: Record<keyof Mirrors, (sofar: Mirrors) => Promise<string | undefined>> = {
  apt: findDebianMirror,
  "apt-security": ({ apt }) => findSecurityMirror(apt),
  npm: findNpmRegistry,
  pip: findPipIndex,
};

/** A kind that is named already is not looked for, so naming it gets past whatever is wrong with the host's. */
export async function addHostMirrors(named: Mirrors): Promise<Mirrors> {
  const mirrors = { ...named };
  for (const kind of MIRROR_KINDS.filter((each) => !(each in named))) {
    try {
      const url = await FINDERS[kind](mirrors);
      if (url) mirrors[kind] = checkMirrorUrl(kind, url);
    } catch (cause) {
      throw new GloveboxError(
        "misconfigured",
        `This host's own ${kind} mirror cannot be given to sandboxes. ${messageOf(cause)} "--mirror ${kind}=URL", beside "--mirror host", takes its place.`,
        { cause },
      );
    }
  }
  const chosen = Object.entries(mirrors).map(([kind, url]) => `${kind}=${url}`);
  note(`Mirrors for sandboxes: ${chosen.join(", ") || "none, so they use the public ones"}`);
  return mirrors;
}
