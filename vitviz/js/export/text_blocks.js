// Wrapped text for exported figures. The styles follow figure.css.

/** @import { SvgContext } from "./svg_context.js" */
/** @import { FontFace, TextRun } from "./svg_text.js" */
/** @typedef {{fontSize: number, lineHeight: number, opacity?: number, align?: string}} TextStyle */

import { wrapText } from "../text_wrapping.js";
import { measureRuns, sanitizeText } from "./svg_text.js";

const MAX_LINE_COUNT = 24; // bounds the height of an image, since a class name has any length

/** @param {string} text @param {FontFace} fontFace @returns {TextRun[]} */
export const makeRuns = (text, fontFace = "regular") => [{ text, fontFace }];

/** Return the lines of `runs`, each at most `maxWidth` pixels wide.
 * @param {TextRun[]} runs @param {number} fontSize @param {number} maxWidth */
export function wrapRuns(runs, fontSize, maxWidth) {
  /** Return the parts of `runs` that `text` covers. @param {string} text @param {number} startIndex */
  function sliceRuns(text, startIndex) {
    let endOffset = -startIndex;
    return runs.flatMap(({ text: runText, fontFace }) => {
      const startOffset = endOffset;
      endOffset += runText.length;
      const slice = text.slice(Math.max(0, startOffset), Math.max(0, endOffset));
      return slice ? makeRuns(slice, fontFace) : [];
    });
  }
  const fullText = runs.map(({ text }) => text.split("\n").map(sanitizeText).join("\n")).join("");
  const lines = wrapText(fullText, maxWidth, (text, startIndex) =>
    measureRuns(sliceRuns(text, startIndex), fontSize),
  );
  const lineRuns = lines
    .slice(0, MAX_LINE_COUNT)
    .map(({ text, startIndex }) => sliceRuns(text, startIndex));
  return lines.length > MAX_LINE_COUNT ? [...lineRuns, makeRuns("…")] : lineRuns;
}

/** Draw `runs` wrapped to `width`, with the top left corner at (`x`, `y`). Return the height.
 * @param {SvgContext} context @param {TextRun[]} runs @param {TextStyle} style
 * @param {number} x @param {number} y @param {number} width */
export function drawTextBlock(context, runs, style, x, y, width) {
  const { fontSize, lineHeight, opacity = 1, align = "left" } = style;
  const lines = wrapRuns(runs, fontSize, width);
  context.save();
  context.fillStyle = context.theme.textColor;
  context.globalAlpha = opacity;
  context.textAlign = align;
  context.textBaseline = "middle";
  lines.forEach((line, lineIndex) => {
    const anchorX = align === "right" ? x + width : x;
    if (line.length) context.fillRuns(line, anchorX, y + (lineIndex + 0.5) * lineHeight, fontSize);
  });
  context.restore();
  return lines.length * lineHeight;
}
