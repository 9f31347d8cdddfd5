/** Each protection that `glovebox verify` checks, and how to take it out of the source. */
import type { Patch } from "../support/variant-build.ts";

interface Protection {
  /** The checks that must fail without it. */
  checks: string[];
  /** `GONE` is true while it is removed. */
  patch: Patch;
  /** For isolates, where they have a protection of their own in its place. */
  alsoPatches?: Patch[];
}

const edit = (file: string, from: string, to: string): Patch => ({
  file,
  from,
  to: to.replace("$&", () => from),
});

/** The server says that it has done these, and does nothing. */
const ignoring = (requests: RegExp): Patch =>
  edit(
    "api/listener.ts",
    "const byHost = namedByHost(request, domainName);",
    `if (GONE && ${String(requests)}.test(request.method + " " + request.url))
      return void response.writeHead(204).end();
    $&`,
  );

export const PROTECTIONS: Record<string, Protection> = {
  "a sandbox's own mounts": {
    checks: ["tenant-files", "tenant-processes", "host-files", "host-processes", "no-leftovers"],
    patch: edit(
      "lanes/oci/bundle.ts",
      "      ...mounts,",
      '$& ...(GONE ? [mount("/var/tmp", "bind", ["bind"], process.env.SHARED), mount("/mnt", "bind", ["rbind"], "/proc")] : []),',
    ),
    alsoPatches: [
      edit("lanes/isolate/engines.ts", "[tenant, ...image", '[GONE ? "all" : tenant, ...image'),
      // An engine cannot see the file that says what is gone.
      edit("lanes/isolate/engine.ts", "env: {}", 'env: GONE ? { SHARES: "files" } : {}'),
      edit(
        "engine/isolate.ts",
        "new Files(limits.diskMiB * MIB)",
        "process.env.SHARES ? (globalThis.files ??= new Files(MIB)) : $&",
      ),
    ],
  },
  "the fence": {
    checks: ["tenant-ports", "host-ports", "own-api"],
    patch: edit("gate/fence.ts", "if (!isOwn && isPublic(address))", "if (GONE) return undefined; $&"),
  },
  "teams' ownership": {
    checks: ["tenant-api"],
    patch: edit("sandboxes/roster.ts", "if (live?.teamId === teamId)", "if (GONE && live) return live; $&"),
  },
  "the network's rules": {
    checks: ["deny-all", "allowlist", "deny-later"],
    patch: edit("gate/policy.ts", "let verdict = BY_DEFAULT;", "$& if (GONE) return verdict;"),
  },
  placeholders: {
    checks: ["no-credentials", "secret-added"],
    patch: edit(
      "sandboxes/charters.ts",
      "return placeholderOf(secret);",
      "if (GONE) return this.#secrets.reveal(secret); $&",
    ),
  },
  "a secret's hosts": {
    checks: ["secret-bound"],
    patch: edit(
      "gate/credentials.ts",
      "secret.hosts?.map(",
      '(GONE ? ["*.verify.invalid"] : secret.hosts)?.map(',
    ),
  },
  "the search for echoes": {
    checks: ["secret-echo"],
    patch: edit("gate/credentials.ts", "swaps: [...this.#echoes", "swaps: GONE ? [] : [...this.#echoes"),
  },
  pausing: { checks: ["pause", "stop"], patch: ignoring(/^POST .*\/pause$/) },
  tokens: {
    checks: ["snapshot", "private-preview"],
    patch: edit(
      "teams/passes.ts",
      "if (token === undefined) return undefined;",
      "$& if (GONE) return OPERATOR;",
    ),
  },
  deleting: {
    checks: [
      "delete",
      "preview-link",
      "revoke-sandbox",
      "revoke-key",
      "revoke-secret",
      "revoke-snapshot",
      "revoke-team",
    ],
    patch: ignoring(/^DELETE \/(sandboxes|keys|secrets|snapshots)\/|\/revoke$/),
  },
  "the cutting of a key's streams": {
    checks: ["revoke-key"],
    patch: edit("api/sweep.ts", "this.#checks.add(check);", "if (GONE) return; $&"),
  },
  "the cutting of connections": {
    checks: ["deny-later", "revoke-secret"],
    patch: edit("gate/passage.ts", "const early = this.#earlyDial?.route;", "if (GONE) return; $&"),
  },
  "a sandbox's size": {
    checks: ["cpu", "memory", "disk"],
    patch: edit("sandboxes/placement.ts", "[wanted[name] ??", "[(GONE ? undefined : wanted[name]) ??"),
    alsoPatches: [
      edit("api/cells.ts", "cells.run(cell,", "cells.run(GONE ? { ...cell, lasting: {} } : cell,"),
    ],
  },
  "the limit on processes": {
    checks: ["processes"],
    patch: edit(
      "lanes/cgroups/sandbox-group.ts",
      '"pids.max"), processes',
      '"pids.max"), (GONE ? 2 : 1) * processes',
    ),
  },
  "the limit on bytes": {
    checks: ["egress"],
    patch: edit(
      "sandboxes/charters.ts",
      'totalBytes: of("totalBytes")',
      'totalBytes: GONE ? undefined : of("totalBytes")',
    ),
  },
  "timeouts and the operator's settings": {
    checks: ["lifetime", "creation", "team-previews"],
    patch: ignoring(/^PATCH \/(quotas|team)$|\/timeout$/),
  },
  "the removal of tokens": {
    checks: ["preview-tokens"],
    patch: edit(
      "api/previews/request-headers.ts",
      "if (MAY_HOLD_OUR_TOKEN.test(name) &&",
      "if (!GONE && MAY_HOLD_OUR_TOKEN.test(name) &&",
    ),
  },
  "the ledger": {
    checks: ["log-commands", "log-connections", "log-lifecycle", "log-admin", "log-signed"],
    patch: edit("ledger/ledger.ts", "this.#insert(event))", "...(GONE ? [] : [this.#insert(event)]))"),
  },
};

/** A protection is gone while the file in `REMOVED` has its name. */
export const PATCHES = Object.entries(PROTECTIONS).flatMap(([name, { patch: first, alsoPatches = [] }]) =>
  [first, ...alsoPatches].map((patch) => ({
    ...patch,
    to: patch.to.replaceAll(
      "GONE",
      `(process.getBuiltinModule("node:fs").readFileSync(process.env.REMOVED, "utf8") === ${JSON.stringify(name)})`,
    ),
  })),
);
