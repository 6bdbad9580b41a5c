// Shapes of the flow, in its coordinates (u, v). See `model_flow_layout.js`.

/** @import { Box, DrawContext, NdArray } from "./types.js" */
/** @import { FlowLayout, Span } from "./model_flow_layout.js" */

import { addLabel, fillBox, GRAY, strokePath } from "./drawing.js";
import { getSubspan } from "./model_flow_layout.js";

// These have enough contrast on a light and on a dark background.
export const SELECTED_COLOR = "#f7b500";
export const POOLED_COLOR = "#3d95e8";
export const ATTENTION_COLOR = "#8f6be8";
export const MLP_COLOR = "#1fae9a";
export const RIBBON_COLOR = `${GRAY}33`;
const POSITIVE_COLOR = "#e0700b";
const NEGATIVE_COLOR = "#2b7fd0";

/** @param {DrawContext} context @param {string} color */
export function fillPath(context, color) {
  context.fillStyle = color;
  context.fill();
}

/** Continue the path with an S-curve from (`startU`, `startV`) to (`endU`, `endV`).
 * @param {DrawContext} context @param {FlowLayout} layout @param {Span} uSpan @param {Span} vSpan */
function traceCurve(context, { toPoint }, [startU, endU], [startV, endV]) {
  const middleU = (startU + endU) / 2;
  context.bezierCurveTo(
    ...toPoint(middleU, startV),
    ...toPoint(middleU, endV),
    ...toPoint(endU, endV),
  );
}

/** @param {DrawContext} context @param {FlowLayout} layout @param {Span} uSpan @param {Span} vSpan
 * @param {string} color @param {number} lineWidth */
export function drawCurve(context, layout, uSpan, vSpan, color, lineWidth) {
  context.beginPath();
  context.moveTo(...layout.toPoint(uSpan[0], vSpan[0]));
  traceCurve(context, layout, uSpan, vSpan);
  strokePath(context, color, lineWidth);
}

/** Draw the selected token's path where it is mixed with other tokens.
 * @param {DrawContext} context @param {FlowLayout} layout @param {Span} uSpan @param {Span} vSpan */
export function drawThread(context, layout, uSpan, vSpan) {
  drawCurve(context, layout, uSpan, vSpan, SELECTED_COLOR, 2.5);
}

/** Fill a band along `uSpan`, whose cross section changes from `source` to `target`.
 * @param {DrawContext} context @param {FlowLayout} layout @param {Span} uSpan
 * @param {Span} source @param {Span} target @param {string} color */
export function drawRibbon(context, layout, [startU, endU], source, target, color) {
  context.beginPath();
  context.moveTo(...layout.toPoint(startU, source[0]));
  traceCurve(context, layout, [startU, endU], [source[0], target[0]]);
  context.lineTo(...layout.toPoint(endU, target[1]));
  traceCurve(context, layout, [endU, startU], [target[1], source[1]]);
  fillPath(context, color);
}

/** Draw an opaque rounded box with a tint of `color`, which is #rrggbb.
 * @param {DrawContext} context @param {Box} box @param {string} color
 * @param {{fillAlpha?: string, strokeAlpha?: string, radius?: number}} style alphas in hex */
export function drawCard(context, { x, y, width, height }, color, style = {}) {
  const { fillAlpha = "26", strokeAlpha = "ff" } = style;
  const radius = Math.max(0, Math.min(style.radius ?? 6, width / 2, height / 2));
  const [left, top] = [x + radius, y + radius];
  const [right, bottom] = [x + width - radius, y + height - radius];
  context.beginPath();
  context.arc(right, bottom, radius, 0, Math.PI / 2);
  context.arc(left, bottom, radius, Math.PI / 2, Math.PI);
  context.arc(left, top, radius, Math.PI, 1.5 * Math.PI);
  context.arc(right, top, radius, 1.5 * Math.PI, 2 * Math.PI);
  context.closePath();
  fillPath(context, context.theme.backgroundColor);
  fillPath(context, color + fillAlpha);
  strokePath(context, color + strokeAlpha, 1);
}

/** Draw row `rowIndex` of the int8 `values` as cells along the longer side of `box`.
 * @param {DrawContext} context @param {Box} box @param {NdArray} values @param {number} rowIndex
 * @param {string} borderColor */
export function drawVector(context, box, values, rowIndex, borderColor) {
  const cellCount = values.shape[values.shape.length - 1];
  const [offsetKey, sizeKey] =
    box.width > box.height
      ? /** @type {const} */ (["x", "width"])
      : /** @type {const} */ (["y", "height"]);
  fillBox(context, box, context.theme.backgroundColor);
  for (let cellIndex = 0; cellIndex < cellCount; cellIndex++) {
    const level = values[rowIndex * cellCount + cellIndex];
    const [start, end] = getSubspan([0, box[sizeKey]], cellIndex, cellCount);
    const cellBox = { ...box, [offsetKey]: box[offsetKey] + start, [sizeKey]: end - start };
    context.globalAlpha = (Math.abs(level) / 127) ** 0.7;
    fillBox(context, cellBox, level > 0 ? POSITIVE_COLOR : NEGATIVE_COLOR);
  }
  context.globalAlpha = 1;
  context.beginPath();
  context.rect(box.x, box.y, box.width, box.height);
  strokePath(context, borderColor, borderColor === SELECTED_COLOR ? 2 : 1);
}

/** Label position `u` of the flow, beside the first lane.
 * @param {DrawContext} context @param {FlowLayout} layout @param {string} text @param {number} u */
export function addPartLabel(context, { toPoint, laneSpan, isVertical }, text, u) {
  addLabel(context, text, ...toPoint(u, laneSpan[0] - 11), { align: "center", isVertical });
}

/** Draw `text` on a box of `color`, centered at (`x`, `y`) but inside the canvas.
 * @param {DrawContext} context @param {FlowLayout} layout @param {string} text
 * @param {[number, number]} point @param {string} color @param {string} textColor */
export function drawTag(context, layout, text, [x, y], color, textColor) {
  const width = 6.6 * text.length + 14;
  const left = Math.min(x - width / 2, layout.width - width - 1);
  drawCard(context, { x: left, y: y - 9, width, height: 18 }, color, {
    fillAlpha: "ff",
    radius: 9,
  });
  const labelStyle = { isBold: true, opacity: 1, color: textColor };
  addLabel(context, text, left + width / 2, y, { ...labelStyle, align: "center" });
}
