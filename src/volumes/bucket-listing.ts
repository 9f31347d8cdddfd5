/** Rewrites a page of a bucket's listing as if the volume's prefix were the top of the bucket. */
import { MOUNTED_BUCKET } from "../lanes/lane.ts";

const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };

/** `asked` is the folder that was listed, below `prefix`. */
export function rewriteListing(xml: string, prefix: string, asked: string): string {
  if (!xml.includes("<ListBucketResult")) throw new Error("its answer is not S3's. Check the endpoint");
  const entries = (list: string, field: string, others: string[] = []): string[] =>
    xml
      .split(`<${list}>`)
      .slice(1)
      .flatMap((entry) => {
        const key = textOf(entry, field) ?? "";
        if (!key.startsWith(prefix + asked) || key === prefix) return [];
        return `<${list}>${element(field, key.slice(prefix.length))}${copied(entry, others)}</${list}>`;
      });
  return listing(asked, [
    copied(xml, ["IsTruncated", "NextContinuationToken"]),
    ...entries("Contents", "Key", ["LastModified", "ETag", "Size"]),
    ...entries("CommonPrefixes", "Prefix"),
  ]);
}

export function listing(asked: string, parts: string[] = []): string {
  return `<?xml version="1.0" encoding="UTF-8"?>
<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">${element("Name", MOUNTED_BUCKET)}${element("Prefix", asked)}${parts.join("")}</ListBucketResult>`;
}

function copied(xml: string, names: string[]): string {
  return names.map((name) => [textOf(xml, name)].map((text) => (text ? element(name, text) : ""))).join("");
}

function textOf(xml: string, name: string): string | undefined {
  const start = xml.indexOf(`<${name}>`);
  if (start < 0) return undefined;
  const from = start + name.length + 2;
  return xml
    .slice(from, xml.indexOf("<", from))
    .replaceAll(
      /&(?:#(x[\da-f]{1,6}|\d{1,7})|(amp|lt|gt|quot|apos));/gi,
      (_whole, code?: string, entity = "") =>
        code ? String.fromCodePoint(Number(`0${code}`)) : (ENTITIES[entity as string] ?? ""),
    );
}

function element(name: string, text: string): string {
  return `<${name}>${text.replaceAll(/[&<>\r]/g, (mark) => `&#${mark.charCodeAt(0)};`)}</${name}>`;
}
