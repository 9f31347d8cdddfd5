/**
 * Uploads a CSV file, analyses it with pandas, and saves the chart.
 *
 *   eval "$(./glovebox env)"
 *   node examples/data-analysis/analyse.js [sales.csv] [revenue.png]
 */
import { readFile, writeFile } from "node:fs/promises";
import { Sandbox } from "@e2b/code-interpreter";

const [csvPath = new URL("sales.csv", import.meta.url), chartPath = "revenue.png"] = process.argv.slice(2);
const csv = await readFile(csvPath, "utf8");
const sandbox = await Sandbox.create({ allowInternetAccess: false });

/** Runs a cell and gives its first result. An error in the code is a value, so this throws it. */
async function run(/** @type {string} */ code) {
  const { results, error } = await sandbox.runCode(code, {
    onStdout: ({ line }) => process.stdout.write(line),
  });
  if (error) throw new Error(error.traceback);
  return results[0];
}

try {
  await sandbox.files.write("sales.csv", csv);
  await run(`
import pandas as pd

sales = pd.read_csv("sales.csv", parse_dates=["date"])
sales["revenue"] = sales.units * sales.price
print(f"Read {len(sales)} sales.")
`);

  // Each cell sees the variables of those before it.
  const { data } = await run(`sales.groupby("region", as_index=False).revenue.sum()`);
  data.region.forEach((region, row) => console.log(`${region}: ${data.revenue[row]}`));

  const { png, chart } = await run(`
import matplotlib.pyplot as plt

sales["month"] = sales.date.dt.strftime("%Y-%m")
monthly = sales.pivot_table("revenue", index="month", columns="region", aggfunc="sum")
monthly.plot.bar(title="Revenue by month", ylabel="Revenue (EUR)", rot=0)
plt.show()
`);
  await writeFile(chartPath, Buffer.from(png, "base64"));
  console.log(`Saved "${chart.title}", with ${chart.elements.length} bars, as ${chartPath}.`);
} finally {
  await sandbox.kill();
}
