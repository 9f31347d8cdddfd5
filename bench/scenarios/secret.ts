/** A request on a kept-alive connection, into which the gate puts a secret. */
import { Secret } from "e2b";
import { only } from "../../test/network/harness/rules.ts";
import { Network } from "../../test/network/harness/network.ts";
import { Glovebox } from "../glovebox.ts";
import { type Bench, type Result, target } from "../scenario.ts";
import { addedMs, type Run, Traffic } from "../traffic.ts";
import { startWebHost } from "../web-host.ts";

export async function* secret({ quick, signal, runtime }: Bench): AsyncIterable<Result> {
  const [amount, rounds] = quick ? [300, 1] : [1000, 4];
  await using network = await Network.create();
  await using web = await startWebHost(network, "api.test");
  await using glovebox = await Glovebox.startIn(network, { pool: 0, runtime });
  await Secret.create("token", web.token, {
    ...glovebox.server.sdk,
    metadata: { "glovebox.hosts": web.name },
  });
  const sandbox = await glovebox.create({ network: only(web.name), envs: { TOKEN: Secret.fill("token") } });
  const traffic = await Traffic.prepare(network, sandbox);

  const run: Run = { label: "HTTPS", mode: "request", host: web.name, protocol: "https", amount };
  const series = await traffic.compare([run], rounds, signal, web.token);
  yield {
    title: "A request with a secret, on a kept-alive connection",
    unit: "ms",
    series,
    notes: [],
    targets: [target("ms over direct", addedMs(series, run.label), "≤", 1)],
  };
}
