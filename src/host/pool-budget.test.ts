import { expect, test } from "vitest";
import { chooseGivers } from "./pool-budget.ts";

function pool(owner: string, readyCount: number, min: number, eachMiB: number) {
  return { owner, readyCount, min, eachMiB, memoryMiB: readyCount * eachMiB };
}

test("sandboxes above a minimum go first", () => {
  const [rich, spare] = [pool("a", 5, 5, 100), pool("b", 3, 1, 10)];

  expect(chooseGivers([rich, spare], 25, 0)).toEqual([spare, spare, rich]);
});

test("nothing is given up in vain", () => {
  expect(chooseGivers([pool("a", 1, 2, 600), pool("b", 4, 0, 10)], 240, 1200)).toBeUndefined();
});

test("a large minimum gives way to a small one, and never the reverse", () => {
  const [hog, base] = [pool("team", 99, 1024, 10), pool("", 4, 8, 2)];

  expect(chooseGivers([hog, base], 2, 10)).toEqual([hog]);
  expect(chooseGivers([hog, base], 8, 1000)).toBeUndefined();
});
