// Line breaking for exported images, which have no browser layout.

/** Split `text` into lines of at most `maxWidth`. Newlines and indentation are preserved, and a
 * word that exceeds `maxWidth` is split between code points.
 * @param {string} text @param {number} maxWidth
 * @param {(text: string, startIndex: number) => number} measureWidth `startIndex` is into `text`
 * @returns {{text: string, startIndex: number}[]} */
export function wrapText(text, maxWidth, measureWidth) {
  const lines = [{ text: "", startIndex: 0 }];
  let lineWidth = 0;
  /** @param {number} startIndex */
  const startLine = (startIndex) => {
    lines.push({ text: "", startIndex });
    lineWidth = 0;
  };
  for (const match of text.matchAll(/\n| +|[^ \n]+/g)) {
    const [token] = match;
    let startIndex = match.index;
    if (token === "\n") {
      startLine(startIndex + 1);
      continue;
    }
    const isOversized = token[0] !== " " && measureWidth(token, startIndex) > maxWidth;
    for (const segment of isOversized ? token : [token]) {
      const width = measureWidth(segment, startIndex);
      if (token[0] !== " " && lineWidth && lineWidth + width > maxWidth) startLine(startIndex);
      lines[lines.length - 1].text += segment;
      lineWidth += width;
      startIndex += segment.length;
    }
  }
  return text ? lines.map((line) => ({ ...line, text: line.text.trimEnd() })) : [];
}
