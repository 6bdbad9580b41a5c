// Measurement and markup of SVG text, from the metrics of the bundled fonts.

/** @import { Attributes } from "./svg_markup.js" */
/** @typedef {"regular" | "bold" | "code"} FontFace */
/** @typedef {{text: string, fontFace: FontFace}} TextRun */

import { host } from "./host.js";
import { escapeXml, formatElement } from "./svg_markup.js";

// The alternatives have the same metrics as the bundled fonts, so lines fit on any machine.
export const FONT_FAMILY = "'Liberation Sans', Arial, Helvetica, sans-serif";
export const CODE_FONT_FAMILY = "'Liberation Mono', 'Courier New', monospace";
const EXPONENT_PATTERN = /((?<=10)[⁻⁰¹²³⁴-⁹]+)/;
const EXPONENT_SCALE = 0.72;
const EXPONENT_RISE_EM = 0.36;

/** @type {Record<FontFace, Attributes>} */
const ATTRIBUTES_BY_FACE = {
  regular: {},
  bold: { "font-weight": "bold" },
  code: { "font-family": CODE_FONT_FAMILY },
};
/** @type {Map<string, number | null>} */
const characterWidthCache = new Map();

/** Replace control characters, and the code points that XML forbids, with spaces.
 * @param {string} text */
export const sanitizeText = (text) => text.replace(/[\p{Cc}\p{Cs}\u2028\u2029\ufffe\uffff]/gu, " ");

/** Return the advance in em, or null if no bundled font has `character`.
 * @param {string} character @param {FontFace} fontFace */
function getCharacterWidth(character, fontFace) {
  const cacheKey = fontFace + character;
  if (!characterWidthCache.has(cacheKey)) {
    characterWidthCache.set(cacheKey, host.getCharacterWidth(character, fontFace));
  }
  return characterWidthCache.get(cacheKey) ?? null;
}

/** Return an upper estimate of the advance in a system font, in em. @param {string} character */
function estimateCharacterWidth(character) {
  if (/[\p{Mn}\p{Cf}]/u.test(character)) return 0;
  return /[\p{So}\p{sc=Han}]/u.test(character) ? 1.25 : 0.75;
}

/** @typedef {TextRun & {width: number, isExponent: boolean, needsSystemFont: boolean}} Span */

/** Split `run` at exponents, whose superscript digits most fonts lack, and at changes of font.
 * @param {TextRun} run @returns {Span[]} with widths in em */
function splitSpans({ text, fontFace }) {
  return sanitizeText(text)
    .split(EXPONENT_PATTERN)
    .flatMap((segment, segmentIndex) => {
      const isExponent = segmentIndex % 2 === 1;
      /** @type {Span[]} */
      const spans = [];
      for (const character of isExponent ? segment.normalize("NFKC") : segment) {
        const width = getCharacterWidth(character, fontFace);
        let span = spans.at(-1);
        // A space continues the span, so that the words of a right-to-left phrase stay in order.
        if (!span || (character !== " " && span.needsSystemFont !== (width === null))) {
          span = { text: "", fontFace, width: 0, isExponent, needsSystemFont: width === null };
          spans.push(span);
        }
        span.text += character;
        span.width +=
          (width ?? estimateCharacterWidth(character)) * (isExponent ? EXPONENT_SCALE : 1);
      }
      return spans;
    });
}

/** @param {TextRun[]} runs @param {number} fontSize */
export const measureRuns = (runs, fontSize) =>
  fontSize * runs.flatMap(splitSpans).reduce((total, span) => total + span.width, 0);

/** Return a `<text>` element with its baseline at `y`.
 * @param {TextRun[]} runs @param {number} x @param {number} y @param {number} fontSize
 * @param {string} align "left", "center" or "right" @param {Attributes} attributes */
export function formatText(runs, x, y, fontSize, align, attributes) {
  const spans = runs.flatMap(splitSpans);
  const alignFraction = { center: 0.5, right: 1 }[align] ?? 0;
  // resvg applies a system font to a whole text chunk, and `x` on a span starts a new chunk.
  const hasChunks = spans.some((span) => span.needsSystemFont);
  let spanX = x - alignFraction * measureRuns(runs, fontSize);
  let previousRise = 0;
  const spanElements = spans.map((span) => {
    const rise = span.isExponent ? EXPONENT_RISE_EM * fontSize : 0;
    const spanAttributes = {
      ...ATTRIBUTES_BY_FACE[span.fontFace],
      x: hasChunks ? spanX : undefined,
      dy: previousRise - rise || undefined,
      "font-size": span.isExponent ? EXPONENT_SCALE * fontSize : undefined,
    };
    previousRise = rise;
    spanX += span.width * fontSize;
    const isPlain = Object.values(spanAttributes).every((value) => value === undefined);
    const content = escapeXml(span.text);
    return isPlain ? content : formatElement("tspan", spanAttributes, content);
  });
  const anchor = hasChunks ? undefined : { center: "middle", right: "end" }[align];
  const position = { x, y, "font-size": fontSize, "text-anchor": anchor, "xml:space": "preserve" };
  return formatElement("text", { ...position, ...attributes }, spanElements.join(""));
}
