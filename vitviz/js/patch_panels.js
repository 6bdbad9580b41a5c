// Renderers for patches: as one enlarged patch, and as an animated reshape.

/** @import { Box, Patches, PatchZoom, Renderer, ReshapePanel } from "./types.js" */

import { addLabel, drawBitmap, drawHighlight } from "./drawing.js";
import {
  clamp,
  findCellIndex,
  fitBox,
  getCellBox,
  getCellCount,
  getImageBox,
  snapToPixels,
} from "./geometry.js";

const SPLIT_STAGE_INDEX = 1;
const GROUPED_STAGE_INDEX = 2;
const FLATTENED_STAGE_INDEX = 3;

/** Return the box of a patch in the pixels of `panel.image`.
 * @param {Patches} panel @param {number} patchIndex */
const getSourceBox = ({ image, grid }, patchIndex) =>
  getCellBox(getImageBox(image), grid, patchIndex);

/** @type {Renderer<PatchZoom>} */
export const patchZoomRenderer = {
  computeLayout: (_panel, canvasWidth) => ({
    x: 0,
    y: 0,
    width: canvasWidth,
    height: canvasWidth,
    canvasHeight: canvasWidth + 44,
  }),
  drawBase(context, _panel, layout) {
    addLabel(context, "unrolled into its row:", 0, layout.height + 12);
  },
  drawOverlay(context, panel, layout, { selections }) {
    const patchBox = getSourceBox(panel, selections[panel.selection]);
    drawBitmap(context, panel.image, layout, false, patchBox);
    const width = layout.width / patchBox.height;
    for (let rowIndex = 0; rowIndex < patchBox.height; rowIndex++) {
      const sourceBox = { ...patchBox, y: patchBox.y + rowIndex, height: 1 };
      const rowBox = { x: rowIndex * width, y: layout.height + 22, width, height: 22 };
      drawBitmap(context, panel.image, snapToPixels(rowBox, context.pixelRatio), false, sourceBox);
    }
  },
};

/** @param {ReshapePanel} panel @param {Box} layout */
const getGridBox = ({ grid }, layout) => fitBox(layout.width, layout.width, grid[0] / grid[1]);

/** Return the box of pixel row `rowIndex` of patch `patchIndex` at stage `stageIndex`.
 * @param {ReshapePanel} panel @param {Box} layout @param {number} stageIndex
 * @param {number} patchIndex @param {number} rowIndex @returns {Box} */
function getRowBox(panel, layout, stageIndex, patchIndex, rowIndex) {
  const patchSize = panel.image.width / panel.grid[1];
  if (stageIndex === FLATTENED_STAGE_INDEX) {
    const height = layout.width / getCellCount(panel.grid);
    return {
      x: (rowIndex * layout.width) / patchSize,
      y: patchIndex * height,
      width: layout.width / patchSize,
      height,
    };
  }
  const cellBox = getCellBox(getGridBox(panel, layout), panel.grid, patchIndex);
  const isGrouped = stageIndex === GROUPED_STAGE_INDEX;
  const rowStride = (isGrouped ? 0.8 * cellBox.height : cellBox.height) / patchSize;
  const width = stageIndex ? 0.8 * cellBox.width : cellBox.width;
  const height = stageIndex === SPLIT_STAGE_INDEX ? 0.55 * rowStride : rowStride;
  const y = cellBox.y + rowIndex * rowStride + (isGrouped ? 0.1 * cellBox.height : 0);
  return { x: cellBox.x + (cellBox.width - width) / 2, y, width, height };
}

/** Interpolate `getRowBox` at a fractional stage, with smoothstep easing.
 * @type {typeof getRowBox} */
function interpolateRowBox(panel, layout, stageProgress, patchIndex, rowIndex) {
  const startBox = getRowBox(panel, layout, Math.floor(stageProgress), patchIndex, rowIndex);
  const endBox = getRowBox(panel, layout, Math.ceil(stageProgress), patchIndex, rowIndex);
  const stageFraction = stageProgress % 1;
  /** @param {keyof Box} fieldName */
  const interpolateField = (fieldName) =>
    startBox[fieldName] +
    (endBox[fieldName] - startBox[fieldName]) *
      stageFraction *
      stageFraction *
      (3 - 2 * stageFraction);
  return {
    x: interpolateField("x"),
    y: interpolateField("y"),
    width: interpolateField("width"),
    height: interpolateField("height"),
  };
}

/** @type {Renderer<ReshapePanel>} */
export const reshapeRenderer = {
  computeLayout: (_panel, canvasWidth) => ({
    x: 0,
    y: 0,
    width: canvasWidth,
    height: canvasWidth,
    canvasHeight: canvasWidth,
  }),
  getBaseCacheKey: (_panel, { stageProgress }) => stageProgress,
  drawBase(context, panel, layout, { stageProgress }) {
    for (let patchIndex = 0; patchIndex < getCellCount(panel.grid); patchIndex++) {
      const patchBox = getSourceBox(panel, patchIndex);
      for (let rowIndex = 0; rowIndex < patchBox.height; rowIndex++) {
        const sourceBox = { ...patchBox, y: patchBox.y + rowIndex, height: 1 };
        const rowBox = interpolateRowBox(panel, layout, stageProgress, patchIndex, rowIndex);
        const targetBox =
          stageProgress === SPLIT_STAGE_INDEX ? rowBox : snapToPixels(rowBox, context.pixelRatio);
        drawBitmap(context, panel.image, targetBox, false, sourceBox);
      }
    }
  },
  drawOverlay(context, panel, layout, { selections, stageProgress }) {
    const lastRowIndex = getSourceBox(panel, 0).height - 1;
    const [firstRowBox, lastRowBox] = [0, lastRowIndex].map((rowIndex) =>
      interpolateRowBox(panel, layout, stageProgress, selections[panel.selection], rowIndex),
    );
    drawHighlight(context, {
      x: firstRowBox.x - 1,
      y: firstRowBox.y - 2,
      width: lastRowBox.x + lastRowBox.width - firstRowBox.x + 2,
      height: lastRowBox.y + lastRowBox.height - firstRowBox.y + 4,
    });
  },
  isInteractive: () => true,
  hitTest(panel, layout, x, y, { stageProgress }) {
    const patchIndex =
      stageProgress > FLATTENED_STAGE_INDEX - 0.5
        ? findCellIndex(layout, [getCellCount(panel.grid), 1], x, y)
        : findCellIndex(getGridBox(panel, layout), panel.grid, x, y);
    return patchIndex === null ? null : { [panel.selection]: patchIndex };
  },
  moveSelection: ({ selection, grid }, { selections }, dx, dy) => ({
    [selection]: clamp(selections[selection] + dx + dy, 0, getCellCount(grid) - 1),
  }),
};
