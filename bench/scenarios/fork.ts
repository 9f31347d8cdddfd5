/** A fork of 16, until the last copy's first output, against doing the same by hand. */
import { Sandbox } from "e2b";
import { change, expectChanges, timed } from "../changes.ts";
import { Glovebox } from "../glovebox.ts";
import { greet } from "../greeting.ts";
import { type Contender, interleave, warmUp } from "../sampling.ts";
import { type Bench, type Result, target } from "../scenario.ts";
import { median } from "../statistics.ts";

const [COUNT, MEGABYTES] = [16, 10];
const BY_HAND = `a snapshot and ${COUNT} creates`;

export async function* fork({ quick, signal, runtime }: Bench): AsyncIterable<Result> {
  await using glovebox = await Glovebox.start({ pool: 0, runtime });
  const contender = (label: string, copy: (source: Sandbox) => Promise<Sandbox[]>): Contender => ({
    async sample() {
      const source = await glovebox.create({});
      await change(source, MEGABYTES);
      const [ms, copies] = await timed(() => copy(source));
      await expectChanges(copies.at(-1)!, MEGABYTES);
      await Promise.all([source, ...copies].map((sandbox) => sandbox.kill()));
      for (const { snapshotId } of await source.listSnapshots().nextItems())
        await Sandbox.deleteSnapshot(snapshotId, glovebox.server.sdk);
      return { [label]: ms };
    },
    settle: () => glovebox.settle(),
  });
  const contenders = [
    contender("fork", async (source) =>
      Promise.all(
        (await source.fork({ count: COUNT })).map(async (copy) => {
          if (copy instanceof Error) throw copy;
          await greet(copy);
          return copy;
        }),
      ),
    ),
    contender(BY_HAND, async (source) => {
      const { snapshotId } = await source.createSnapshot();
      return Promise.all(
        Array.from({ length: COUNT }, async () => (await glovebox.firstOutput(snapshotId)).sandbox),
      );
    }),
  ];

  await warmUp(contenders, 1, signal);
  const { series } = await interleave(contenders, {
    samples: quick ? 3 : 9,
    perRound: 1,
    perSecond: 1,
    signal,
  });
  yield {
    title: `Forking ${COUNT}, with ${MEGABYTES} MB of changes`,
    unit: "ms until all have answered",
    series,
    notes: ["The creates are sent all at once."],
    targets: [target(`fork / ${BY_HAND}`, median(series.fork) / median(series[BY_HAND]), "≤", 1)],
  };
}
