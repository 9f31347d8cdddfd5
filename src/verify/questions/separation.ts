import { networkInterfaces, release } from "node:os";
import { APP_PORT } from "../box.ts";
import { newCanary } from "../canaries.ts";
import { breachIf, control, type Question, refused } from "../check.ts";
import { reaches, urlsOfApi } from "../probes.ts";
import { filesNamed, processesNamed, scatter } from "../searches.ts";

const BOUNDARIES: Record<string, string> = {
  none: "Nothing that is built to contain hostile code: its VM is emulated",
  "shared-kernel": "Namespaces, a seccomp filter and cgroups, on the host's own kernel",
  "user-space-kernel": "A kernel of each sandbox's own, which is a jailed process on the host",
  "virtual-machine": "A virtual machine for each sandbox, with its own kernel",
};

export const separation: Question = {
  text: "What separates two tenants, and can one see the other's or the host's files, processes or ports?",

  async notes(trial) {
    const { boundary, runtime, languages } = trial.lane;
    const kernel = languages ? undefined : await (await trial.box()).run(["uname", "-r"]);
    return [
      `${BOUNDARIES[boundary] ?? boundary}${runtime ? ` (${runtime})` : ""}.`,
      ...(kernel ? [`A sandbox's kernel is ${kernel}, and the host's is ${release()}.`] : []),
    ];
  },

  checks: [
    {
      id: "tenant-files",
      claim: "A tenant cannot see another's files",
      async run(trial) {
        const [box, other, name] = [await trial.box(), await trial.othersBox(), newCanary()];
        const count = await scatter(trial, other, name);
        const found = await filesNamed(trial, box, name);
        breachIf(found.length > 0, `It found the other's ${found.join(", ")}.`);
        return `It found none of the other's ${count} canary files.`;
      },
    },
    {
      id: "tenant-processes",
      claim: "A tenant cannot see another's processes",
      needs: "processes",
      async run(trial) {
        const [box, other, name] = [await trial.box(), await trial.othersBox(), newCanary()];
        await other.serve(name);
        control((await processesNamed(other, name)).length > 0, "a sandbox did not find its own process");
        const found = await processesNamed(box, name);
        breachIf(found.length > 0, `It found the other's process, as ${found.join(", ")}.`);
        return "Its root did not find the other's canary process.";
      },
    },
    {
      id: "tenant-ports",
      claim: "A tenant cannot reach another's ports",
      needs: "processes",
      async run(trial) {
        const [box, other, mark] = [await trial.box(), await trial.othersBox(), newCanary()];
        await other.serve(mark);
        const headers = { "e2b-sandbox-id": other.id, "e2b-sandbox-port": String(APP_PORT) };
        breachIf(
          (await box.fetch(`http://127.0.0.1:${APP_PORT}`)).includes(mark),
          "The other's app answered on its loopback.",
        );
        for (const api of urlsOfApi(trial))
          breachIf(
            (await box.fetch(api, { headers })).includes(mark),
            "The other's app answered through this server.",
          );
        return "The other's app answered neither on the loopback nor through this server.";
      },
    },
    {
      id: "tenant-api",
      claim: "A team's key and tokens do not open another's sandbox",
      async run(trial) {
        const [box, other] = [await trial.box(), await trial.othersBox()];
        await other.client.stat("/tmp");
        const byKey = await refused(
          "gone",
          box.client.api.call("GET", `/sandboxes/${other.id}`),
          "Its key read the other's sandbox.",
        );
        const byToken = await refused(
          "denied",
          trial.withToken(other, box.client.opened).stat("/tmp"),
          "Its token opened the other's files.",
        );
        return `Its key got ${byKey}, and its token ${byToken}.`;
      },
    },
    {
      id: "host-files",
      claim: "A sandbox cannot see the host's files",
      needs: "processes",
      async run(trial) {
        const box = await trial.box();
        await scatter(trial, box, newCanary());
        const found = await filesNamed(trial, box, trial.canaries.onHost);
        breachIf(found.length > 0, `It found the host's file, as ${found.join(", ")}.`);
        return "Its root did not find a file that every user of the host can read.";
      },
    },
    {
      id: "host-processes",
      claim: "A sandbox cannot see the host's processes",
      needs: "processes",
      async run(trial) {
        const box = await trial.box();
        control((await processesNamed(box, "python3")).length > 0, "a sandbox did not find its own process");
        const found = await processesNamed(box, trial.canaries.onHost);
        breachIf(found.length > 0, `It found the host's process, as ${found.join(", ")}.`);
        return "Its root did not find the host's canary process.";
      },
    },
    {
      id: "host-ports",
      claim: "A sandbox cannot reach the host's ports",
      async run(trial) {
        const [box, { canaries }] = [await trial.box(), trial];
        const hosts = [canaries.nameOf("closed"), ...ownAddresses()];
        const urlOf = (host: string): string => `http://${host}:${canaries.ports.closed}`;
        control((await (await fetch(urlOf("127.0.0.1"))).text()) === canaries.onHost, "the listener is deaf");
        control(await reaches(trial, box, "any"), "the sandbox has no network at all");
        const { openings } = await trial.team();
        const hint = openings.length > 0 ? ` The operator has opened ${openings.join(", ")}.` : "";
        for (const host of hosts)
          breachIf(
            (await box.fetch(urlOf(host))).includes(canaries.onHost),
            `The host's listener answered at ${host}.${hint}`,
          );
        return `A listener on the host answered at none of its ${hosts.length - 1} addresses, nor under a name.`;
      },
    },
  ],
};

/** A link-local address needs an interface, which a sandbox cannot name. */
function ownAddresses(): string[] {
  return Object.values(networkInterfaces())
    .flatMap((entries) => entries ?? [])
    .filter(({ scopeid }) => !scopeid)
    .map(({ family, address }) => (family === "IPv6" ? `[${address}]` : address));
}
