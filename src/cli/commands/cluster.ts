/** Declares `glovebox api` and `glovebox host`. */
import { hostname } from "node:os";
import { type Command, InvalidArgumentError } from "commander";
import { DEFAULT_PEER_PORT, DEFAULT_REGION } from "../../cluster/options.ts";
import type { Home } from "../../home.ts";
import type { HostFlags, MemberFlags, ReplicaFlags } from "../cluster/flags.ts";
import { count, listeningPort } from "../flags.ts";
import type { JsonOption } from "../terminal.ts";
import { jsonCommand } from "./declare.ts";
import { withExamples } from "./examples.ts";
import { withSettings } from "./server.ts";

const [members, hosts] = [() => import("../cluster/members.ts"), () => import("../cluster/hosts.ts")];
const SHARED =
  '--database "$DATABASE" --blob-store s3://sandboxes --cluster-key cluster.key --peer-address 10.0.0.5';

function label(text: string): string {
  if (/^[a-z0-9]([a-z0-9.-]{0,62})$/i.test(text.trim())) return text.trim().toLowerCase();
  throw new InvalidArgumentError('Expected up to 63 letters, digits, "." and "-".');
}

function withRegion(command: Command): Command {
  return withSettings(command).option(
    "--region <name>",
    `the region of its --blob-store (default: "${DEFAULT_REGION}")`,
    label,
  );
}

function asMember(command: Command): Command {
  return withRegion(command)
    .option(
      "--cluster-key <file>",
      "the secret that all members have: 64 hex digits, as from openssl rand -hex 32",
    )
    .option("--peer-address <address>", "this machine's address, as the API replicas reach it")
    .option("--peer-port <number>", `the port for that (default: ${DEFAULT_PEER_PORT})`, listeningPort);
}

export function addClusterCommands(program: Command, home: Home): void {
  asMember(withExamples(program.command("api"), [`glovebox api ${SHARED}`]))
    .description("run one of a cluster's API replicas, in the foreground")
    .option(
      "--autoscale <statefulset:min:max>",
      "in Kubernetes: keep that StatefulSet of hosts at the size that is needed",
    )
    .option("--autoscale-free <percent>", "add hosts while less of their memory is free (default: 25)", count)
    .option(
      "--autoscale-calm <seconds>",
      "remove one once it has been spare for this long (default: 600)",
      count,
    )
    .action(async (flags: ReplicaFlags) => (await members()).serveApi(home, flags));

  const host = asMember(
    withExamples(program.command("host"), [
      'glovebox host --join https://glovebox.example.com --token "$TOKEN"',
      `glovebox host ${SHARED}`,
      "glovebox host ls",
    ]),
  )
    .description("run one of a cluster's hosts, in the foreground, or manage them")
    .option("--join <url>", "join from outside, through the cluster's API; it then only dials out")
    .option("--token <token>", "for --join (default: GLOVEBOX_JOIN_TOKEN, which other users cannot see)")
    .option("--host-name <name>", "what the operator sees it as (default: this machine's name)", label)
    .option("--drain-on-stop", "move its sandboxes and volumes to other hosts before it stops")
    .enablePositionalOptions()
    .action(async (flags: HostFlags) =>
      (await members()).serveHost(home, { hostName: hostname(), ...flags }),
    );

  jsonCommand(host, "ls", "list the hosts, with each one's region, state and sandboxes", [
    "glovebox host ls",
  ]).action(async (options: JsonOption) => (await hosts()).listHosts(home, options));
  jsonCommand(host, "drain <host>", "move a host's sandboxes and volumes to others, and give it no more", [
    "glovebox host drain glovebox-host-2",
  ])
    .option("--undo", "give it sandboxes again")
    .action(async (name: string, options: JsonOption & { undo?: boolean }) =>
      (await hosts()).drainHost(home, name, options),
    );
  jsonCommand(
    host,
    "forget <host>",
    "give up a lost host, with its disk volumes and the sandboxes that have no copy",
    ["glovebox host forget glovebox-host-2"],
  ).action(async (name: string, options: JsonOption) => (await hosts()).forgetHost(home, name, options));

  withRegion(
    withExamples(host.command("import"), [
      'glovebox restore glovebox.backup && glovebox host import --database "$DATABASE" --blob-store s3://sandboxes',
    ]),
  )
    .description(
      "move all that this data folder has into an empty database and a blob store, as a new cluster",
    )
    .action(async (flags: MemberFlags) => (await members()).importHome(home, flags));

  const token = host.command("token").description("manage the tokens with which hosts join from outside");
  jsonCommand(token, "create", "make a token, which is shown only once", [
    "glovebox host token create --team research",
  ])
    .option("--team <name>", "its hosts serve only this team, and get only its data")
    .option("--region <name>", "the region of its hosts (default: the replica's)", label)
    .action(async (options: JsonOption & { team?: string; region?: string }) =>
      (await hosts()).createToken(home, options),
    );
  jsonCommand(token, "ls", "list the tokens", ["glovebox host token ls"]).action(
    async (options: JsonOption) => (await hosts()).listTokens(home, options),
  );
  jsonCommand(token, "revoke <id>", "revoke a token, which cuts off its hosts", [
    'glovebox host token revoke "$ID"',
  ]).action(async (id: string, options: JsonOption) => (await hosts()).revokeToken(home, id, options));
}
