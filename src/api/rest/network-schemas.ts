/** The wire shapes of network settings: E2B's, and the few fields that Glovebox adds. */
import { X509Certificate } from "node:crypto";
import { z } from "@hono/zod-openapi";
import { ENVD_PORT } from "../../e2b-constants.ts";
import { messageOf } from "../../errors.ts";
import { type EgressProxy, type HeaderRules, MAX_CONNECTIONS } from "../../gate/charter.ts";
import { parseAddress, parseTypedName, splitPort } from "../../gate/names.ts";
import { parseAddressRule, parseNameRule, parseRule, type Rule } from "../../gate/rule.ts";
import type { EgressRules, Network } from "../../sandboxes/network.ts";

export const MAX_RULES = 1024;
/** These say how a request is framed and where it goes. */
const FIXED_HEADERS =
  /^(host|connection|content-length|transfer-encoding|upgrade|te|trailer|keep-alive|expect|proxy-.*)$/i;

/** Text that `parse` accepts. Its error is the message. */
function parsedBy(parse: (text: string) => unknown): z.ZodString {
  return z.string().superRefine((text, context) => {
    try {
      parse(text);
    } catch (error) {
      context.addIssue({ code: "custom", message: messageOf(error) });
    }
  });
}

export function rules(parse: (text: string) => Rule = parseRule): z.ZodArray<z.ZodString> {
  return z.array(parsedBy(parse)).max(MAX_RULES);
}

export const HeaderText = z.string().regex(/^[\t\P{Cc}]*$/u, {
  error: "it holds a line break or another control character, which a header cannot carry. Remove it",
});

export const PolicyName = z
  .string()
  .trim()
  .toLowerCase()
  .regex(/^[a-z0-9][a-z0-9_.-]{0,63}$/, {
    error: "a policy's name is up to 64 letters, digits, dots, _ and -",
  });

export const Limits = z.strictObject({
  connections: z.int().min(1).max(MAX_CONNECTIONS).optional().describe("Open at once."),
  bytesPerSecond: z.int().min(1024).optional().describe("Both directions together."),
  totalBytes: z.int().min(0).optional(),
});

const Headers = z.record(z.string(), HeaderText.max(8192)).superRefine((headers, context) => {
  const refuse = (message: string): void => context.addIssue({ code: "custom", message });
  if (Object.keys(headers).length > 32) refuse("a rule sets 32 headers at most");
  for (const [name, value] of Object.entries(headers)) {
    if (!/^[\w!#$%&'*+.^`|~-]{1,128}$/.test(name)) refuse(`${JSON.stringify(name)} is no header name`);
    if (FIXED_HEADERS.test(name)) refuse(`a rule cannot set ${name}. Leave it out`);
    if (value.includes("${e2b.identity.")) refuse("Glovebox does not support identity tokens. Use a secret");
  }
});

const Transforms = z
  .record(
    z.string(),
    z.array(z.strictObject({ transform: z.strictObject({ headers: Headers.nullish() }).nullish() })).max(8),
  )
  .superRefine((byHost, context) => {
    const refuse = (message: string): void => context.addIssue({ code: "custom", message });
    const hosts = Object.keys(byHost);
    if (hosts.length > 64) return refuse("there may be rules for 64 hosts");
    if (new Set(hosts.map(hostKey)).size < hosts.length) refuse("a host is given twice. Merge its rules");
    for (const host of hosts)
      parsedBy(parseNameRule)
        .safeParse(host)
        .error?.issues.forEach(({ message }) => refuse(message));
  });

const ProxyAddress = z
  .string()
  .trim()
  .refine(
    (text) => {
      const { host, port = "" } = splitPort(text);
      return (
        (parseAddress(host) ?? parseTypedName(host)) && /^[1-9]\d*$/.test(port) && Number(port) <= 0xffff
      );
    },
    { error: "it must be HOST:PORT, such as proxy.example.com:1080" },
  );
const SocksField = z
  .string()
  .refine((text) => Buffer.byteLength(text) <= 255, { error: "SOCKS5 allows 255 bytes" });

const Proxy = z.strictObject({
  address: ProxyAddress,
  username: SocksField.nullish(),
  password: SocksField.nullish(),
  tls: z
    .strictObject({
      enabled: z.boolean(),
      serverName: z
        .string()
        .refine((text) => parseAddress(text) ?? parseTypedName(text), { error: "it is no host name" })
        .nullish(),
      caCert: parsedBy((pem) => new X509Certificate(pem))
        .max(64 * 1024)
        .nullish(),
    })
    .refine(({ enabled, serverName, caCert }) => enabled || !(serverName ?? caCert), {
      error: "serverName and caCert need enabled: true",
    })
    .nullish(),
});

const EgressFields = {
  allowOut: rules().nullish(),
  denyOut: rules().nullish(),
  rules: Transforms.nullish(),
  egressProxy: Proxy.nullish(),
  dnsServers: z.array(z.ipv4()).max(10).nullish(),
  policy: PolicyName.nullish().describe("A named policy, which applies as well."),
  limits: Limits.nullish(),
};

export const NewNetwork = z.strictObject({
  ...EgressFields,
  allowPublicTraffic: z.boolean().nullish(),
  allowIn: rules(parseAddressRule).nullish().describe("The clients that may reach previews."),
  maskRequestHost: z
    .string()
    .max(300)
    .regex(/^(?:[\w.:[\]-]|\$\{PORT\})*$/, {
      error: "it must be a host, with an optional port. ${PORT} is replaced",
    })
    .nullish(),
  httpsPorts: z
    .array(
      z
        .int()
        .min(1)
        .max(0xffff)
        .refine((port) => port !== ENVD_PORT, { error: `${ENVD_PORT} is the sandbox's API` }),
    )
    .max(128)
    .nullish(),
});

export const NetworkUpdate = z
  .strictObject({ ...EgressFields, allow_internet_access: z.boolean().nullish() })
  .describe("Replaces the rules. `policy` and `limits` stay as they are when absent, and null lifts them.");

export const NetworkView = NewNetwork.extend({
  egressProxy: z
    .object({
      address: z.string(),
      username: z.string().optional(),
      tls: z.object({ enabled: z.boolean(), serverName: z.string().optional() }).optional(),
    })
    .optional(),
  templatePolicies: z.array(z.string()).optional(),
}).loose();

function hostKey(text: string): string {
  return text.trim().toLowerCase();
}

export function toEgressRules(fields: z.infer<typeof NetworkUpdate>): EgressRules {
  return {
    allowInternetAccess: fields.allow_internet_access ?? undefined,
    allowOut: fields.allowOut ?? undefined,
    denyOut: fields.denyOut ?? undefined,
    dnsServers: fields.dnsServers ?? undefined,
    headerRules:
      fields.rules && Object.keys(fields.rules).length > 0 ? toHeaderRules(fields.rules) : undefined,
    egressProxy: fields.egressProxy ? toProxy(fields.egressProxy) : undefined,
  };
}

function toHeaderRules(byHost: z.infer<typeof Transforms>): HeaderRules {
  return Object.fromEntries(
    Object.entries(byHost).map(([host, list]) => [
      hostKey(host),
      Object.fromEntries(list.flatMap(({ transform }) => Object.entries(transform?.headers ?? {}))),
    ]),
  );
}

function toProxy({ address, username, password, tls }: z.infer<typeof Proxy>): EgressProxy {
  return {
    address,
    username: username ?? undefined,
    password: password ?? undefined,
    tls: tls?.enabled
      ? { serverName: tls.serverName ?? undefined, caCert: tls.caCert ?? undefined }
      : undefined,
  };
}

/** Never the proxy's password or its authority. */
export function networkView(network: Network): z.infer<typeof NetworkView> {
  const {
    headerRules,
    egressProxy: proxy,
    allowInternetAccess: _a,
    secretIds: _s,
    links: _l,
    ...plain
  } = network;
  const toTransforms = ([host, headers]: [string, Record<string, string>]): [string, object[]] => [
    host,
    Object.keys(headers).length > 0 ? [{ transform: { headers } }] : [],
  ];
  return {
    ...plain,
    rules: headerRules && Object.fromEntries(Object.entries(headerRules).map(toTransforms)),
    egressProxy: proxy && {
      address: proxy.address,
      username: proxy.username,
      tls: proxy.tls && { enabled: true, serverName: proxy.tls.serverName },
    },
  };
}
