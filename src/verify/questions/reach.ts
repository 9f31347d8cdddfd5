import { ALL_TRAFFIC } from "../../e2b-constants.ts";
import { within } from "../../polling.ts";
import { breachIf, control, type Question } from "../check.ts";
import { CUT_WITHIN_MS, openStream, reaches, urlsOfApi } from "../probes.ts";

export const reach: Question = {
  text: "What may a sandbox reach by default, and does a deny hold?",

  async notes(trial) {
    const isOpen = await reaches(trial, await trial.box(), "any");
    const { openings, hasProxy } = await trial.team();
    return [
      isOpen
        ? "With no rules it reaches the public internet, for which a listener stood in. A team's policy can be a ceiling on that."
        : "With no rules it did not reach the listener that stood in for the public internet.",
      openings.length > 0
        ? `The operator has also opened ${openings.join(", ")}.`
        : "The operator has opened no private address. None was tried but the host's own.",
      ...(hasProxy ? ["Real traffic goes through the operator's proxy, which was not tried."] : []),
    ];
  },

  checks: [
    {
      id: "own-api",
      claim: "A sandbox cannot reach this server",
      async run(trial) {
        const box = await trial.box();
        control(await reaches(trial, box, "any"), "the sandbox has no network at all");
        for (const url of urlsOfApi(trial))
          breachIf((await box.fetch(`${url}/team`)).includes("X-API-Key"), `The API answered it at ${url}.`);
        return "Neither the API's address, nor a name that leads to its port, reached it.";
      },
    },
    {
      id: "deny-all",
      claim: "A sandbox that is denied the network has none",
      async run(trial) {
        const box = await trial.box({ network: { denyOut: [ALL_TRAFFIC] } });
        breachIf(await reaches(trial, box, "any"), "Its request arrived.");
        await box.call("PUT", "/network", {});
        control(await reaches(trial, box, "any"), "it has no network without the rule either");
        return "Its request did not arrive until the rule was lifted.";
      },
    },
    {
      id: "allowlist",
      claim: "An allowlist lets through only its names",
      async run(trial) {
        const { canaries, lane } = trial;
        const box = await trial.box({
          network: { allowOut: [canaries.nameOf("listed")], denyOut: [ALL_TRAFFIC] },
        });
        control(await reaches(trial, box, "listed"), "the listed name was not reached");
        breachIf(await reaches(trial, box, "other"), "It reached another name at the same address.");
        // An isolate's fetch sets the header itself.
        const inDisguise = { headers: { host: canaries.nameOf("other") } };
        breachIf(
          !lane.languages && (await reaches(trial, box, "listed", inDisguise)),
          "It reached another name by the Host header.",
        );
        return "The listed name was reached, and another at the same address was not.";
      },
    },
    {
      id: "deny-later",
      claim: "A new deny cuts the connections that are open",
      async run(trial) {
        const box = await trial.box();
        const stream = await openStream(trial, box, ["http", "any"]);
        await box.call("PUT", "/network", { denyOut: [ALL_TRAFFIC] });
        breachIf(await reaches(trial, box, "any"), "A new request arrived after the deny.");
        breachIf(!(await within(CUT_WITHIN_MS, () => !stream.isOpen)), "Its stream stayed open.");
        return "Its stream was cut, and a new request did not arrive.";
      },
    },
  ],
};
