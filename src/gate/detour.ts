/** The proxy and the resolvers that a sandbox's owner chose. They obey the fence and the team's ceiling. */
import { GloveboxError } from "../errors.ts";
import type { EgressProxy } from "./charter.ts";
import type { Detour } from "./dialer.ts";
import { type Address, isLocalName, parseAddress, parseTypedName, splitPort } from "./names.ts";
import type { GateParts } from "./parts.ts";
import type { Policy, Verdict } from "./policy.ts";
import { explain, reasonOf } from "./refusal.ts";

export const DNS_PORT = 53;

export function judgeDnsServer(server: string, policy: Policy, parts: GateParts): Verdict {
  return judge(undefined, parseAddress(server)!, DNS_PORT, policy, parts);
}

/** Fails with an error that is fit for the owner, and for the sandbox. */
export async function findDetour(proxy: EgressProxy, policy: Policy, parts: GateParts): Promise<Detour> {
  const { host, port: portText } = splitPort(proxy.address);
  const [port, literal, name] = [Number(portText), parseAddress(host), parseTypedName(host)];
  let candidates = literal ? [literal] : [];
  if (!literal) {
    const verdict = policy.judgeByCeilings({ name, port, isVouched: true });
    if (!verdict.isAllowed) throw refusedChoice("egress proxy", host, verdict);
    if (parts.dialer.proxyResolves(name!, port) && !isLocalName(name!)) {
      const hidden = policy.judgeByCeilings({ name, address: "hidden", port, isVouched: true });
      if (!hidden.isAllowed) throw refusedChoice("egress proxy", host, hidden);
      return { proxy, target: { name, addresses: [], port } };
    }
    const resolution = await parts.resolver.resolve(name!).catch(reasonOf);
    candidates = typeof resolution === "string" ? [] : resolution.addresses;
  }
  if (candidates.length === 0)
    throw new GloveboxError(
      "invalid_argument",
      `The egress proxy's name "${host}" does not resolve. Check it.`,
    );
  const verdicts = candidates.map((address) => judge(name, address, port, policy, parts));
  const addresses = candidates.filter((_address, index) => verdicts[index]!.isAllowed);
  if (addresses.length === 0) throw refusedChoice("egress proxy", host, verdicts[0]!);
  return { proxy, target: { name, addresses, port } };
}

export function refusedChoice(kind: string, host: string, verdict: Verdict): GloveboxError {
  const [cause, fix] = explain(verdict, host);
  const code = verdict.owner === "ceiling" ? "permission_denied" : "invalid_argument";
  return new GloveboxError(code, `The ${kind} "${host}" cannot be used: ${cause}. ${fix}.`);
}

function judge(
  name: string | undefined,
  address: Address,
  port: number,
  policy: Policy,
  { fence }: GateParts,
): Verdict {
  return fence.judge(address, port) ?? policy.judgeByCeilings({ name, address, port, isVouched: true });
}
