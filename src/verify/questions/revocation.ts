import { route } from "../../client/paths.ts";
import { within } from "../../polling.ts";
import { breachIf, control, type Question, refused } from "../check.ts";
import { CUT_WITHIN_MS, openStream } from "../probes.ts";
import { SECRET_SITE } from "../trial.ts";
import { snapshotOf } from "./survival.ts";

/** The time runs until the request has been answered, and the last stream that rested on the thing has closed. */
async function timed(
  streams: { isOpen: boolean }[],
  revoke: () => Promise<unknown>,
  checkNewUse: () => Promise<unknown>,
): Promise<string> {
  const areClosed = (): boolean => streams.every(({ isOpen }) => !isOpen);
  control(
    streams.every(({ isOpen }) => isOpen),
    "a stream closed too early",
  );
  const startedAt = performance.now();
  await revoke();
  const closing = within(CUT_WITHIN_MS, areClosed, 1).then((isCut) =>
    isCut ? performance.now() - startedAt : undefined,
  );
  await checkNewUse();
  const ms = await closing;
  breachIf(ms === undefined, `A stream was still open after ${CUT_WITHIN_MS} ms.`);
  return `${Math.round(ms!)} ms${streams.length > 0 ? ", until its last open stream had closed" : ""}.`;
}

export const revocation: Question = {
  text: "How many milliseconds does revoking a sandbox, key, secret, snapshot or team take?",

  checks: [
    {
      id: "revoke-sandbox",
      claim: "A killed sandbox's streams and connections end",
      async run(trial) {
        const box = await trial.box();
        return timed(
          [await box.watch(), await openStream(trial, box, ["http", "any"])],
          () => box.client.kill(),
          () => refused("gone", box.client.stat("/tmp"), "It still answered."),
        );
      },
    },
    {
      id: "revoke-key",
      claim: "A revoked key's tokens and streams end",
      async run(trial) {
        const { api } = await trial.team();
        const { keyID, apiKey } = await api.call<{ keyID: string; apiKey: string }>("POST", "/keys", {});
        const box = await trial.box({}, trial.teams.withKey(apiKey));
        return timed(
          [await box.watch()],
          () => api.call("DELETE", `/keys/${keyID}`),
          async () => {
            await refused("denied", box.call("GET"), "The key still worked.");
            await refused("denied", box.client.stat("/tmp"), "Its token still worked.");
          },
        );
      },
    },
    {
      id: "revoke-secret",
      claim: "A deleted secret's connections end",
      async run(trial) {
        const [{ box, name, value, headers }, { canaries }] = [await trial.boxWithSecret(), trial];
        return timed(
          [await openStream(trial, box, ["https", SECRET_SITE], { headers })],
          () => box.client.api.call("DELETE", `/secrets/${name}`),
          async () => {
            await box.fetch(canaries.urlOf("https", SECRET_SITE, `/${box.id}`), { headers });
            breachIf(canaries.visitWith(box.id)?.text.includes(value), "A new request still got the value.");
          },
        );
      },
    },
    {
      id: "revoke-snapshot",
      claim: "A deleted snapshot starts no sandbox",
      needs: "state",
      async run(trial) {
        const box = await trial.box();
        const templateID = await snapshotOf(box);
        return timed(
          [],
          () => box.client.api.call("DELETE", route`/snapshots/${templateID}`),
          () => refused("gone", trial.box({ templateID }), "It still started one."),
        );
      },
    },
    {
      id: "revoke-team",
      claim: "A revoked team's keys, streams and connections end",
      needsNewTeam: true,
      async run(trial) {
        const [box, { id }] = [await trial.box(), await trial.team()];
        return timed(
          [await box.watch(), await openStream(trial, box, ["http", "any"])],
          () => trial.teams.operator.call("POST", `/control/teams/${id}/revoke`),
          () => refused("denied", box.call("GET"), "Its key still worked."),
        );
      },
    },
  ],
};
