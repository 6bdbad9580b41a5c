// Renderer for the n×n score matrix as a square, at one scale with those of other patch sizes.

/** @import { Box, DrawContext, Renderer, ScoreMatrix } from "./types.js" */

import { addLabel, fillBox, GRAY, ORANGE, strokePath } from "./drawing.js";

const AXIS_MARGIN_PX = 17;
const MIN_TILE_SIZE_PX = 3;
const CHARACTER_WIDTH_PX = 6;
const LABEL_HEIGHT_PX = 16;

/** Divide `box` into squares of `tileSize`, unless they are too small to see.
 * @param {DrawContext} context @param {Box} box @param {number} tileSize @param {string} color */
function drawTiles(context, { x, y, width }, tileSize, color) {
  if (tileSize < MIN_TILE_SIZE_PX) return;
  context.beginPath();
  for (let offset = tileSize; offset < width - 1; offset += tileSize) {
    context.rect(x + offset, y, 0, width);
    context.rect(x, y + offset, width, 0);
  }
  strokePath(context, color, Math.min(1, tileSize / 8));
}

/** Write `text` in the bottom right corner of `box` or, if that is too small, beside it.
 * @param {DrawContext} context @param {Box} box @param {string} text */
function drawCornerLabel(context, box, text) {
  const width = CHARACTER_WIDTH_PX * text.length + 6;
  const x = box.x + box.width + (box.width < width + 2 ? 1 : -width - 1);
  const y = box.y + Math.max(1, box.height - LABEL_HEIGHT_PX - 1);
  fillBox(context, { x, y, width, height: LABEL_HEIGHT_PX }, context.theme.backgroundColor);
  addLabel(context, text, x + width / 2, y + LABEL_HEIGHT_PX / 2, {
    align: "center",
    opacity: 1,
    isBold: true,
  });
}

/** @type {Renderer<ScoreMatrix>} */
export const scoreMatrixRenderer = {
  computeLayout(_panel, canvasWidth) {
    const width = canvasWidth - AXIS_MARGIN_PX - 1;
    return {
      x: AXIS_MARGIN_PX,
      y: AXIS_MARGIN_PX,
      width,
      height: width,
      canvasHeight: canvasWidth,
    };
  },
  getBaseCacheKey: (panel, { selections }) => selections[panel.selection],
  drawBase(context, panel, layout, { selections }) {
    const { token_counts, labels, reference_index, outline_index } = panel;
    const selectedIndex = selections[panel.selection];
    const maxTokenCount = Math.max(token_counts[selectedIndex], token_counts[outline_index]);
    /** @param {number} index */
    const getBox = (index) => {
      const width = (layout.width * token_counts[index]) / maxTokenCount;
      return { x: layout.x, y: layout.y, width, height: width };
    };
    const selectedBox = getBox(selectedIndex);
    fillBox(context, layout, `${GRAY}14`);
    fillBox(context, selectedBox, `${ORANGE}b0`);
    drawTiles(context, layout, getBox(reference_index).width, `${GRAY}88`);

    const indices = [...new Set([selectedIndex, reference_index, outline_index])];
    for (const index of indices.toReversed()) {
      const { x, y, width } = getBox(index);
      context.beginPath();
      context.rect(x, y, width, width);
      strokePath(context, index === selectedIndex ? ORANGE : context.theme.textColor, 1.5);
    }
    // The selected matrix is labeled first, and another only if its label has room.
    const labelBottoms = /** @type {number[]} */ ([]);
    for (const index of indices) {
      const labelBottom = Math.max(getBox(index).height, LABEL_HEIGHT_PX);
      if (labelBottoms.some((bottom) => Math.abs(bottom - labelBottom) < LABEL_HEIGHT_PX)) continue;
      labelBottoms.push(labelBottom);
      drawCornerLabel(context, getBox(index), labels[index]);
    }
    const axisText = `${token_counts[selectedIndex].toLocaleString("en-US")} tokens`;
    const center =
      AXIS_MARGIN_PX + Math.max(selectedBox.width / 2, (CHARACTER_WIDTH_PX * axisText.length) / 2);
    addLabel(context, axisText, center, 7, { align: "center" });
    addLabel(context, axisText, 7, center, { align: "center", isVertical: true });
  },
};
