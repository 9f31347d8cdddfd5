/** Requests a URL at a steady rate, however slow the answers are. Asked, it sends the times since it last was. */
const INTERVAL_MS = 20;

const [url, apiKey] = process.argv.slice(2) as [string, string];
let samples: Promise<number>[] = [];

async function sample(): Promise<number> {
  const start = performance.now();
  const response = await fetch(url, { headers: { "X-API-Key": apiKey } });
  const body = await response.text();
  if (!response.ok) throw new Error(`${url} gave ${response.status}: ${body}`);
  return performance.now() - start;
}

setInterval(() => samples.push(sample()), INTERVAL_MS);
process.on("message", () => {
  void Promise.all(samples).then((times) => process.send!(times));
  samples = [];
});
process.on("disconnect", () => process.exit());
process.send!("ready");
