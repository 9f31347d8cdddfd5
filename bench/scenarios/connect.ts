/** A new connection through the gate, as far as its first answer. */
import { only } from "../../test/network/harness/rules.ts";
import { Network } from "../../test/network/harness/network.ts";
import { Glovebox } from "../glovebox.ts";
import { type Bench, type Result, target } from "../scenario.ts";
import { addedMs, type Run, Traffic } from "../traffic.ts";
import { startWebHost } from "../web-host.ts";

const BULK_HOST = "bulk.test";

export async function* connect({ quick, signal, runtime }: Bench): AsyncIterable<Result> {
  const [amount, rounds] = quick ? [100, 1] : [250, 4];
  await using network = await Network.create();
  await using web = await startWebHost(network, "web.test");
  await using glovebox = await Glovebox.startIn(network, { pool: 0, runtime });
  const traffic = await Traffic.prepare(
    network,
    await glovebox.create({ network: only(BULK_HOST, web.name) }),
  );
  await traffic.serveBulk(BULK_HOST);

  const runs: Run[] = [
    { label: "TCP", mode: "connect", host: BULK_HOST, protocol: "tcp", amount },
    { label: "HTTP", mode: "connect", host: web.name, protocol: "http", amount },
    { label: "HTTPS", mode: "connect", host: web.name, protocol: "https", amount },
  ];
  const series = await traffic.compare(runs, rounds, signal);
  yield {
    title: "A new connection",
    unit: "ms to the first answer",
    series,
    notes: [],
    targets: runs.map(({ label }) => target(`${label}: ms over direct`, addedMs(series, label), "≤", 2)),
  };
}
