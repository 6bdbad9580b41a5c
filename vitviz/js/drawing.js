// Canvas drawing primitives. Labels are only queued here; `labels.js` renders them.

/** @import { Bitmap, Box, DrawContext, GridShape, Label, Theme, TickLabels } from "./types.js" */

import { getContext2d } from "./dom.js";
import { getImageBox } from "./geometry.js";

export const PRIMARY_HIGHLIGHT_COLOR = "#ffe14d";
export const SECONDARY_HIGHLIGHT_COLOR = "#4de3ff";
export const GRAY = "#8a92a0";
export const ORANGE = "#e07b00";

/** Resize and clear `canvas`, and return its context. `width` and `height` are in CSS pixels.
 * @param {HTMLCanvasElement} canvas @param {number} width @param {number} height
 * @param {number} pixelRatio @param {Theme} theme @returns {DrawContext} */
export function resetCanvas(canvas, width, height, pixelRatio, theme) {
  const size = {
    width: Math.max(1, Math.round(width * pixelRatio)),
    height: Math.max(1, Math.round(height * pixelRatio)),
  };
  // Assigning a size reallocates the pixels and invalidates the layout, even if it is unchanged.
  if (canvas.width !== size.width || canvas.height !== size.height) Object.assign(canvas, size);
  const context = getContext2d(canvas);
  context.reset();
  context.scale(pixelRatio, pixelRatio);
  return Object.assign(context, { theme, pixelRatio, labels: [] });
}

/** @param {DrawContext} context @param {Box} box @param {string | CanvasGradient} fillStyle */
export function fillBox(context, box, fillStyle) {
  context.fillStyle = fillStyle;
  context.fillRect(box.x, box.y, box.width, box.height);
}

/** @param {DrawContext} context @param {string} color @param {number} lineWidth */
export function strokePath(context, color, lineWidth) {
  context.strokeStyle = color;
  context.lineWidth = lineWidth;
  context.stroke();
}

/** @param {DrawContext} context @param {string} text @param {number} x @param {number} y
 * @param {Partial<Label>} labelStyle */
export function addLabel(context, text, x, y, labelStyle = {}) {
  if (text) context.labels.push({ text, x, y, ...labelStyle });
}

/** Outline `box` in `color` over black, for contrast on any image.
 * @param {DrawContext} context @param {Box} box */
export function drawHighlight(context, box, color = PRIMARY_HIGHLIGHT_COLOR) {
  context.beginPath();
  context.rect(box.x, box.y, box.width, box.height);
  strokePath(context, "#000", 4);
  strokePath(context, color, 2);
}

/** Draw the `sourceBox` region of `image` into `targetBox`. Downscaling is always smoothed.
 * @param {DrawContext} context @param {Bitmap} image @param {Box} targetBox */
export function drawBitmap(
  context,
  image,
  targetBox,
  shouldSmooth = false,
  sourceBox = getImageBox(image),
) {
  const { x, y, width, height } = targetBox;
  const isDownscaled =
    sourceBox.width > width * context.pixelRatio || sourceBox.height > height * context.pixelRatio;
  context.imageSmoothingEnabled = shouldSmooth || isDownscaled;
  context.drawImage(
    image,
    sourceBox.x,
    sourceBox.y,
    sourceBox.width,
    sourceBox.height,
    x,
    y,
    width,
    height,
  );
}

/** @param {DrawContext} context @param {Box} box @param {GridShape} grid */
export function drawGridLines(context, { x, y, width, height }, [rowCount, columnCount]) {
  context.beginPath();
  for (let columnIndex = 1; columnIndex < columnCount; columnIndex++)
    context.rect(x + (columnIndex * width) / columnCount, y, 0, height);
  for (let rowIndex = 1; rowIndex < rowCount; rowIndex++)
    context.rect(x, y + (rowIndex * height) / rowCount, width, 0);
  strokePath(context, "#ffffff99", Math.min(1, width / columnCount / 4));
}

/** Add row labels left of `box` and column labels above it, skipping labels that would overlap.
 * @param {DrawContext} context @param {Box} box @param {TickLabels} tickLabels */
export function addTickLabels(context, box, tickLabels) {
  const [rowLabels, columnLabels] = tickLabels;
  const rowHeight = box.height / rowLabels.length;
  rowLabels.forEach((tickLabel, rowIndex) => {
    if (rowIndex % Math.ceil(13 / rowHeight) === 0) {
      addLabel(context, tickLabel, box.x - 5, box.y + (rowIndex + 0.5) * rowHeight, {
        align: "right",
      });
    }
  });
  const columnWidth = box.width / columnLabels.length;
  const isVertical = getTopTickMargin(tickLabels) > 18;
  const labelStyle = /** @type {const} */ ({ isVertical, align: isVertical ? "left" : "center" });
  columnLabels.forEach((tickLabel, columnIndex) => {
    if (columnIndex % Math.ceil(15 / columnWidth) === 0) {
      addLabel(
        context,
        tickLabel,
        box.x + (columnIndex + 0.5) * columnWidth,
        box.y - (isVertical ? 5 : 8),
        labelStyle,
      );
    }
  });
}

/** @param {TickLabels} tickLabels */
export const getLeftTickMargin = ([rowLabels]) =>
  8 + 6.6 * Math.max(...rowLabels.map((tickLabel) => tickLabel.length));

/** Return the margin in pixels. Column labels are vertical if any exceeds 3 characters.
 * @param {TickLabels} tickLabels */
export const getTopTickMargin = ([, columnLabels]) =>
  columnLabels.some((tickLabel) => tickLabel.length > 3)
    ? getLeftTickMargin([columnLabels, []])
    : 18;
