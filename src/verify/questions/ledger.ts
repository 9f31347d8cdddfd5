import { ALL_TRAFFIC } from "../../e2b-constants.ts";
import { newCanary } from "../canaries.ts";
import { breachIf, control, type Question } from "../check.ts";
import { reaches } from "../probes.ts";
import type { Trial } from "../trial.ts";

/** An event's type, and a text that is in it. */
type Wanted = [type: string, text?: string];

async function expectEvents(trial: Trial, wanted: Wanted[]): Promise<string> {
  const { api } = await trial.team();
  const events = await api.list<{ type: string }>("/audit");
  const missing = wanted.filter(
    ([type, text = ""]) =>
      !events.some((event) => event.type === type && JSON.stringify(event).includes(text)),
  );
  const typesOf = (some: Wanted[]): string => [...new Set(some.map(([type]) => type))].join(", ");
  breachIf(missing.length > 0, `It lacks ${typesOf(missing)}.`);
  return `It has ${typesOf(wanted)}.`;
}

export const ledger: Question = {
  text: "Are commands, connections, lifecycle changes and admin actions all in the log?",

  notes: () => ["A process that a command starts has no event of its own, nor has a visit to a preview."],

  checks: [
    {
      id: "log-commands",
      claim: "The ledger has commands and file calls",
      async run(trial) {
        const [box, mark] = [await trial.box(), newCanary()];
        await box.write(`/tmp/${mark}`);
        await (trial.lane.languages ? box.cell(`"${mark}"`) : box.run(["echo", mark]));
        const ran: Wanted[] = trial.lane.languages
          ? [["code.run", mark]]
          : [
              ["command.started", mark],
              ["command.ended", box.id],
            ];
        return expectEvents(trial, [["file.written", mark], ...ran]);
      },
    },
    {
      id: "log-connections",
      claim: "The ledger has allowed and refused connections",
      needsNewTeam: true,
      async run(trial) {
        const box = await trial.box({
          network: { allowOut: [trial.canaries.nameOf("listed")], denyOut: [ALL_TRAFFIC] },
        });
        control(await reaches(trial, box, "listed"), "the listed name was not reached");
        await reaches(trial, box, "other");
        // An isolate keeps its connections for the next request.
        await box.client.kill();
        await expectEvents(trial, [
          ["network.connection", '"verdict":"allowed"'],
          ["network.connection", '"verdict":"refused"'],
        ]);
        return "It has both, each with its verdict.";
      },
    },
    {
      id: "log-lifecycle",
      claim: "The ledger has lifecycle changes",
      async run(trial) {
        const [box, canPause] = [await trial.box(), trial.lane.pauseKeeps !== "nothing"];
        if (canPause) for (const action of ["/pause", "/connect"]) await box.call("POST", action, {});
        await box.client.kill();
        const types = ["created", ...(canPause ? ["paused", "resumed"] : []), "ended"];
        return expectEvents(
          trial,
          types.map((type) => [`sandbox.${type}`, box.id]),
        );
      },
    },
    {
      id: "log-admin",
      claim: "The ledger has admins' and the operator's actions",
      needsNewTeam: true,
      async run(trial) {
        const { api, asOperator } = await trial.team();
        const { keyID } = await api.call<{ keyID: string }>("POST", "/keys", {});
        await api.call("DELETE", `/keys/${keyID}`);
        await api.call("POST", "/secrets", { name: "verify", value: newCanary() });
        await asOperator.call("PATCH", "/quotas", { sandboxes: 1 });
        return expectEvents(trial, [
          ["key.created", keyID],
          ["key.revoked", keyID],
          ["secret.created"],
          ["quota.set", "operator"],
        ]);
      },
    },
    {
      id: "log-signed",
      claim: "The server can verify the ledger's chain and signature",
      async run(trial) {
        const { api } = await trial.team();
        await trial.box();
        const [verdict] = await api.call<{ problem?: string; checked: number }[]>(
          "POST",
          "/audit/verify",
          {},
        );
        breachIf(verdict!.problem, `${verdict!.problem}`);
        breachIf(verdict!.checked === 0, "No event is in the chain.");
        return `The server found ${verdict!.checked} events to fit its signature.`;
      },
    },
  ],
};
