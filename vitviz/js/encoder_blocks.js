// Renderer for the encoder blocks along the residual stream, in as many rows as the width needs.

/** @import { Box, EncoderBlocks, GridShape, Layout, Renderer } from "./types.js" */
/** @typedef {Layout & {blockGrid: GridShape}} BlocksLayout */

import {
  addLabel,
  drawBitmap,
  drawHighlight,
  fillBox,
  GRAY,
  SECONDARY_HIGHLIGHT_COLOR,
  strokePath,
} from "./drawing.js";
import { clamp, findCellIndex, fitBox, getCellBox } from "./geometry.js";
import { createPatchMapBitmap } from "./heatmap.js";

const MIN_STRIDE_PX = 54;
const MAX_STRIDE_PX = 90;
const TEXT_HEIGHT_PX = 86;

/** @param {EncoderBlocks} panel @param {BlocksLayout} layout @param {number} layerIndex
 * @returns {Box} */
function getMapBox({ image }, layout, layerIndex) {
  const cellBox = getCellBox(layout, layout.blockGrid, layerIndex);
  const maxMapSize = cellBox.width - 5;
  const { x, width, height } = fitBox(maxMapSize, maxMapSize, image.height / image.width);
  return { x: cellBox.x + x + 2, y: cellBox.y + 17 + (maxMapSize - height) / 2, width, height };
}

/** @type {Renderer<EncoderBlocks, BlocksLayout>} */
export const encoderBlocksRenderer = {
  computeLayout({ scores }, canvasWidth) {
    const rowCount = Math.ceil(scores.length / Math.ceil(canvasWidth / MIN_STRIDE_PX));
    const columnCount = Math.ceil(scores.length / rowCount);
    const stride = Math.min(canvasWidth / columnCount, MAX_STRIDE_PX);
    const [width, height] = [stride * columnCount, (stride + TEXT_HEIGHT_PX) * rowCount];
    const canvasHeight = height - 6;
    return { x: 0, y: 0, width, height, canvasHeight, blockGrid: [rowCount, columnCount] };
  },
  drawBase(context, panel, layout) {
    const { primaryColor, backgroundColor } = context.theme;
    panel.scores.forEach((score, layerIndex) => {
      const cellBox = getCellBox(layout, layout.blockGrid, layerIndex);
      const stride = cellBox.width;
      const [x, y] = [cellBox.x + stride / 2 - 0.5, cellBox.y + stride + 26];
      fillBox(context, { x: cellBox.x, y: y - 1.5, width: stride + 0.5, height: 3 }, primaryColor);
      fillBox(context, { x: x - 1, y: y - 14, width: 2, height: 14 }, GRAY);
      context.beginPath();
      context.arc(x, y, 6, 0, 2 * Math.PI);
      context.fillStyle = backgroundColor;
      context.fill();
      context.rect(x - 3, y, 6, 0);
      context.rect(x, y - 3, 0, 6);
      strokePath(context, primaryColor, 1.5);

      const barBox = { x: cellBox.x + 4, y: y + 42, width: stride - 8, height: 7 };
      fillBox(context, barBox, `${GRAY}2e`);
      fillBox(context, { ...barBox, width: barBox.width * clamp(score, 0, 1) }, primaryColor);

      addLabel(context, String(layerIndex + 1), x, cellBox.y + 7, { align: "center" });
      const [firstWord, ...remainingWords] = panel.predicted_labels[layerIndex].split(" ");
      [firstWord, remainingWords.join(" ")].forEach((line, lineIndex) => {
        addLabel(context, line, x, y + 17 + 13 * lineIndex, {
          align: "center",
          fontSize: stride > 70 ? 12 : 11,
          maxWidth: stride - 2,
          opacity: 1,
        });
      });
    });
  },
  drawOverlay(context, panel, layout, { selections }) {
    for (const layerIndex of panel.scores.keys()) {
      const mapBox = getMapBox(panel, layout, layerIndex);
      const layerSelections = { ...selections, layer: layerIndex };
      const attentionMap = createPatchMapBitmap(panel.attention_maps, layerSelections, panel.grid);
      drawBitmap(context, panel.image, mapBox, true);
      context.globalAlpha = 0.8;
      drawBitmap(context, attentionMap, mapBox);
      context.globalAlpha = 1;
    }
    drawHighlight(context, getMapBox(panel, layout, selections.layer), SECONDARY_HIGHLIGHT_COLOR);
  },
  isInteractive: () => true,
  hitTest({ scores }, layout, x, y) {
    const layerIndex = findCellIndex(layout, layout.blockGrid, x, y);
    return layerIndex !== null && layerIndex < scores.length ? { layer: layerIndex } : null;
  },
  moveSelection: ({ scores }, { selections }, dx, dy) => ({
    layer: clamp(selections.layer + dx + dy, 0, scores.length - 1),
  }),
};
