/** Another folder, a stream of another file, a device, or a name that Windows would shorten to another. */
export function isUnfitForWindows(name: string): boolean {
  return /[\\:*?"<>|\p{Cc}]|[. ]$|^(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[\d¹²³]) *(\.|$)/iu.test(name);
}
