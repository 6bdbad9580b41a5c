// Renderer for the pixels that a token holds after a sequence of reshapes and transposes.

/** @import { Box, DrawContext, Renderer, TokenPixels, Transpose } from "./types.js" */

import { createBitmap } from "./dom.js";
import {
  addLabel,
  drawBitmap,
  drawHighlight,
  fillBox,
  PRIMARY_HIGHLIGHT_COLOR,
  strokePath,
} from "./drawing.js";
import { clamp, findCellIndex, fitBox, getCellBox, moveCellIndex } from "./geometry.js";
import { shouldSmooth } from "./image_panel.js";
import { getPixelRunBoxes, outlineBoxes } from "./pixel_outline.js";

const INSET_FRACTION = 0.34; // of the image's shorter side
const INSET_MARGIN_PX = 5;
const INSET_LABEL_HEIGHT_PX = 16;

/** Return a function from a flat index after `transposes` to the flat index before them.
 * @param {Transpose[]} transposes */
function invertTransposes(transposes) {
  const steps = transposes.map(([shape, axes]) =>
    axes.map((axis) => ({
      length: shape[axis],
      stride: shape.slice(axis + 1).reduce((product, length) => product * length, 1),
    })),
  );
  return (/** @type {number} */ outputIndex) => {
    let index = outputIndex;
    for (let stepIndex = steps.length - 1; stepIndex >= 0; stepIndex--) {
      let remainder = index;
      index = 0;
      for (let axis = steps[stepIndex].length - 1; axis >= 0; axis--) {
        const { length, stride } = steps[stepIndex][axis];
        index += (remainder % length) * stride;
        remainder = Math.floor(remainder / length);
      }
    }
    return index;
  };
}

/** @param {TokenPixels} panel */
const getPatchSize = ({ values, grid }) => values.shape[0] / grid[0];

/** Return an image of a block of consecutive tokens, each folded into a square.
 * @param {TokenPixels} panel @param {number} firstTokenIndex @param {number[]} grid of the block */
function createTokenBitmap(panel, firstTokenIndex, [rowCount, columnCount]) {
  const { values, mean, std } = panel;
  const channelCount = values.shape[2];
  const patchSize = getPatchSize(panel);
  const getSourceIndex = invertTransposes(panel.transposes);
  const [width, height] = [columnCount * patchSize, rowCount * patchSize];
  const rgbBytes = new Uint8Array(3 * width * height);
  for (let pixelIndex = 0; pixelIndex < width * height; pixelIndex++) {
    const [x, y] = [pixelIndex % width, Math.floor(pixelIndex / width)];
    const tokenIndex =
      firstTokenIndex + Math.floor(y / patchSize) * columnCount + Math.floor(x / patchSize);
    const offset = (tokenIndex * patchSize + (y % patchSize)) * patchSize + (x % patchSize);
    for (let rgbIndex = 0; rgbIndex < 3; rgbIndex++) {
      const channel = rgbIndex % channelCount;
      const sourceIndex = getSourceIndex(offset * channelCount + channel);
      // A value is normalized as its source channel, and then read as `channel`.
      const sourceChannel = sourceIndex % channelCount;
      const normalized = (values[sourceIndex] / 255 - mean[sourceChannel]) / std[sourceChannel];
      rgbBytes[3 * pixelIndex + rgbIndex] = Math.round(
        255 * clamp(normalized * std[channel] + mean[channel], 0, 1),
      );
    }
  }
  return createBitmap(width, height, rgbBytes, (pixelIndex) => 3 * pixelIndex);
}

/** Return the flat image index of the pixel of each value of token `tokenIndex`.
 * @param {TokenPixels} panel @param {number} tokenIndex */
function listSourcePixels(panel, tokenIndex) {
  const channelCount = panel.values.shape[2];
  const length = getPatchSize(panel) ** 2 * channelCount;
  const getSourceIndex = invertTransposes(panel.transposes);
  return Array.from({ length }, (_, offset) =>
    Math.floor(getSourceIndex(tokenIndex * length + offset) / channelCount),
  );
}

/** Return the inset's box: in the first corner that hides the fewest of `boxes`.
 * @param {Box} layout @param {Box[]} boxes @returns {Box} */
function placeInset(layout, boxes) {
  const width = INSET_FRACTION * Math.min(layout.width, layout.height);
  const height = width + INSET_LABEL_HEIGHT_PX;
  const xs = [INSET_MARGIN_PX, layout.width - width - INSET_MARGIN_PX];
  const ys = [layout.height - height - INSET_MARGIN_PX, INSET_MARGIN_PX];
  const corners = xs.flatMap((x) => ys.map((y) => ({ x: layout.x + x, y, width, height })));
  const margin = 2 * INSET_MARGIN_PX; // keeps the outlines apart
  const hiddenCounts = corners.map(
    ({ x, y }) =>
      boxes.filter(
        (box) =>
          box.x < x + width + margin &&
          box.x + box.width > x - margin &&
          box.y < y + height + margin &&
          box.y + box.height > y - margin,
      ).length,
  );
  return corners[hiddenCounts.indexOf(Math.min(...hiddenCounts))];
}

/** Draw a line from the center of `insetBox` to the nearest of `boxes`.
 * @param {DrawContext} context @param {Box} insetBox @param {Box[]} boxes */
function drawConnector(context, insetBox, boxes) {
  const [x, y] = [insetBox.x + insetBox.width / 2, insetBox.y + insetBox.height / 2];
  const points = boxes.map((box) => [
    clamp(x, box.x, box.x + box.width),
    clamp(y, box.y, box.y + box.height),
  ]);
  const distances = points.map(([pointX, pointY]) => Math.hypot(pointX - x, pointY - y));
  const [endX, endY] = points[distances.indexOf(Math.min(...distances))];
  context.beginPath();
  context.moveTo(x, y);
  context.lineTo(endX, endY);
  strokePath(context, "#000", 3);
  strokePath(context, "#fff", 1.25);
}

/** @param {DrawContext} context @param {TokenPixels} panel @param {Box} insetBox
 * @param {number} tokenIndex */
function drawInset(context, panel, insetBox, tokenIndex) {
  const { x, y, width } = insetBox;
  fillBox(context, insetBox, PRIMARY_HIGHLIGHT_COLOR);
  const tokenBox = { x, y: y + INSET_LABEL_HEIGHT_PX, width, height: width };
  drawBitmap(context, createTokenBitmap(panel, tokenIndex, [1, 1]), tokenBox);
  drawHighlight(context, insetBox);
  addLabel(
    context,
    width > 90 ? "The token holds" : "Token",
    x + width / 2,
    y + INSET_LABEL_HEIGHT_PX / 2,
    {
      align: "center",
      color: "#000",
      opacity: 1,
      isBold: true,
    },
  );
}

/** @type {Renderer<TokenPixels>} */
export const tokenPixelsRenderer = {
  computeLayout({ grid }, canvasWidth) {
    const box = fitBox(canvasWidth, canvasWidth, grid[0] / grid[1]);
    return { ...box, canvasHeight: box.height };
  },
  drawBase(context, panel, layout) {
    const image = panel.is_reassembled ? createTokenBitmap(panel, 0, panel.grid) : panel.image;
    drawBitmap(context, image, layout, shouldSmooth(image));
  },
  drawOverlay(context, panel, layout, { selections }) {
    const tokenIndex = selections[panel.selection];
    if (panel.is_reassembled)
      return drawHighlight(context, getCellBox(layout, panel.grid, tokenIndex));
    const boxes = getPixelRunBoxes(layout, panel.values.shape, listSourcePixels(panel, tokenIndex));
    const insetBox = placeInset(layout, boxes);
    drawConnector(context, insetBox, boxes);
    outlineBoxes(context, boxes, layout, panel.image);
    drawInset(context, panel, insetBox, tokenIndex);
  },
  isInteractive: () => true,
  hitTest({ grid, selection }, layout, x, y) {
    const tokenIndex = findCellIndex(layout, grid, x, y);
    return tokenIndex === null ? null : { [selection]: tokenIndex };
  },
  moveSelection: ({ grid, selection }, { selections }, dx, dy) => ({
    [selection]: moveCellIndex(grid, selections[selection], dx, dy),
  }),
};
