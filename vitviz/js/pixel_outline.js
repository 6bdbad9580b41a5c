// An outline around any set of pixels. Its width is constant, so one pixel row stays visible.

/** @import { Bitmap, Box, DrawContext } from "./types.js" */

import { drawBitmap, PRIMARY_HIGHLIGHT_COLOR } from "./drawing.js";
import { getCellBox } from "./geometry.js";

const OUTLINE_WIDTH_PX = 2;
const SHADOW_WIDTH_PX = 1.25;

/** Return a box for each horizontal run of `pixelIndices`, which are row-major and may repeat.
 * @param {Box} imageBox @param {number[]} imageShape (height, width, ...)
 * @param {number[]} pixelIndices */
export function getPixelRunBoxes(imageBox, [height, width], pixelIndices) {
  /** @type {Box[]} */
  const boxes = [];
  let previousIndex = NaN;
  for (const pixelIndex of [...new Set(pixelIndices)].sort((left, right) => left - right)) {
    const pixelBox = getCellBox(imageBox, [height, width], pixelIndex);
    const continuesRun = pixelIndex === previousIndex + 1 && pixelIndex % width > 0;
    if (continuesRun) boxes[boxes.length - 1].width += pixelBox.width;
    else boxes.push(pixelBox);
    previousIndex = pixelIndex;
  }
  return boxes;
}

/** @param {DrawContext} context @param {Box[]} boxes @param {number} margin */
function traceBoxes(context, boxes, margin) {
  context.beginPath();
  for (const { x, y, width, height } of boxes) {
    context.rect(x - margin, y - margin, width + 2 * margin, height + 2 * margin);
  }
}

/** Outline the union of `boxes`: fill them with a margin, then draw `image` inside them again.
 * @param {DrawContext} context @param {Box[]} boxes @param {Box} imageBox
 * @param {Bitmap | null} image */
export function outlineBoxes(context, boxes, imageBox, image) {
  traceBoxes(context, boxes, OUTLINE_WIDTH_PX + SHADOW_WIDTH_PX);
  context.fillStyle = "#000";
  context.fill();
  traceBoxes(context, boxes, OUTLINE_WIDTH_PX);
  context.fillStyle = PRIMARY_HIGHLIGHT_COLOR;
  context.fill();
  if (!image) return;
  context.save();
  traceBoxes(context, boxes, 0);
  context.clip();
  drawBitmap(context, image, imageBox);
  context.restore();
}
