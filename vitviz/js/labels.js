// Canvas labels: DOM text on screen, and canvas text in an export.

/** @import { DrawContext, Label } from "./types.js" */

import { createElement, setText } from "./dom.js";

const TRANSLATE_X_BY_ALIGN = { left: "0", center: "-50%", right: "-100%" };
const DEFAULT_STYLE = /** @type {const} */ ({ align: "left", fontSize: 12, opacity: 0.85 });
const MAX_LABEL_LENGTH = 200;

/** @param {Label} label */
const applyDefaultStyle = (label) => ({ ...DEFAULT_STYLE, ...label });

/** @param {HTMLElement} container @param {Label[]} labels */
export function updateLabelElements(container, labels) {
  while (container.childElementCount > labels.length) container.lastElementChild?.remove();
  labels.map(applyDefaultStyle).forEach((label, labelIndex) => {
    const node = /** @type {HTMLElement} */ (
      container.children[labelIndex] ?? container.appendChild(createElement("span"))
    );
    setText(node, label.text);
    node.title = label.maxWidth ? label.text : "";
    const angleDegrees = label.isVertical ? -90 : 0;
    Object.assign(node.style, {
      left: `${label.x}px`,
      top: `${label.y}px`,
      transform: `rotate(${angleDegrees}deg) translate(${TRANSLATE_X_BY_ALIGN[label.align]}, -50%)`,
      fontSize: `${label.fontSize}px`,
      fontWeight: label.isBold ? 600 : 400,
      opacity: label.opacity,
      maxWidth: label.maxWidth ? `${label.maxWidth}px` : "",
      color: label.color ?? "",
      pointerEvents: label.color ? "none" : "",
    });
  });
}

/** Return `text`, shortened with an ellipsis if it exceeds `maxWidth` in the font of `context`.
 * @param {DrawContext} context @param {string} text @param {number} maxWidth */
function truncateText(context, text, maxWidth) {
  if (context.measureText(text).width <= maxWidth) return text;
  let prefix = "";
  for (const character of text) {
    if (context.measureText(`${prefix}${character}…`).width > maxWidth) break;
    prefix += character;
  }
  return `${prefix}…`;
}

/** Draw the labels queued on `context` into its canvas, and clear the queue.
 * @param {DrawContext} context */
export function rasterizeLabels(context) {
  for (const label of context.labels.splice(0).map(applyDefaultStyle)) {
    context.save();
    context.font = `${label.isBold ? 600 : 400} ${label.fontSize}px ${context.theme.fontFamily}`;
    context.fillStyle = label.color ?? context.theme.textColor;
    context.textAlign = label.align;
    context.textBaseline = "middle";
    context.globalAlpha = label.opacity;
    context.translate(label.x, label.y);
    context.rotate(label.isVertical ? -Math.PI / 2 : 0);
    context.fillText(
      truncateText(context, label.text.slice(0, MAX_LABEL_LENGTH), label.maxWidth ?? Infinity),
      0,
      0,
    );
    context.restore();
  }
}
