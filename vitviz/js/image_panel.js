// Renderer for an image with an optional cell grid and heatmap.

/** @import { Bitmap, Box, DrawContext, GridShape, ImagePanel, NdArray, Renderer, Selections } from "./types.js" */

import {
  drawBitmap,
  drawGridLines,
  drawHighlight,
  fillBox,
  PRIMARY_HIGHLIGHT_COLOR,
  SECONDARY_HIGHLIGHT_COLOR,
  strokePath,
} from "./drawing.js";
import { findCellIndex, fitBox, getCellBox, getCellCount, moveCellIndex } from "./geometry.js";
import { createPatchMapBitmap, drawLegend, LEGEND_HEIGHT_PX } from "./heatmap.js";
import { getPixelRunBoxes, outlineBoxes } from "./pixel_outline.js";

const MAX_PIXELATED_SIZE_PX = 128;

/** Return whether to upscale `image` with interpolation rather than nearest neighbor.
 * @param {Bitmap} image */
export const shouldSmooth = (image) => Math.max(image.width, image.height) > MAX_PIXELATED_SIZE_PX;

/** @param {ImagePanel} panel @returns {GridShape} */
const getGrid = (panel) => panel.grid ?? [0, 0];

/** Return the selection value of cell 0. @param {ImagePanel} panel */
const getCellOffset = (panel) => panel.first_index + panel.button_labels.length;

/** Return the cell index for the value of `selection`, or -1 if it is outside the grid.
 * @param {ImagePanel} panel @param {Selections} selections @param {string | null} selection */
function getSelectedCellIndex(panel, selections, selection) {
  const selectedIndex = selections[selection ?? ""];
  const cellIndex = panel.marked_cells?.[selectedIndex] ?? selectedIndex - getCellOffset(panel);
  return cellIndex >= 0 && cellIndex < getCellCount(getGrid(panel)) ? cellIndex : -1;
}

/** @param {ImagePanel} panel @param {number} cellIndex */
const buildSelections = (panel, cellIndex) => ({
  [panel.selection ?? ""]: cellIndex + getCellOffset(panel),
});

/** @param {DrawContext} context @param {Box} outerBox @param {Box} innerBox */
function dimOutsideBox(context, outerBox, innerBox) {
  context.beginPath();
  for (const { x, y, width, height } of [outerBox, innerBox]) context.rect(x, y, width, height);
  context.fillStyle = "#00000088";
  context.fill("evenodd");
}

/** Return the flat indices of the pixels that have a channel in patch matrix row `rowIndex`.
 * @param {NdArray} rowIndices shape (height, width, 3) @param {number} rowIndex */
function findRowPixels(rowIndices, rowIndex) {
  const pixelIndices = [];
  for (let valueIndex = 0; valueIndex < rowIndices.length; valueIndex++) {
    if (rowIndices[valueIndex] === rowIndex) pixelIndices.push(Math.floor(valueIndex / 3));
  }
  return pixelIndices;
}

/** Return the centered region of `image` that has the aspect ratio of `box`.
 * @param {Bitmap} image @param {Box} box */
function getCenterCrop(image, box) {
  const cropBox = fitBox(image.width, image.height, box.height / box.width);
  return { ...cropBox, y: (image.height - cropBox.height) / 2 };
}

/** @param {DrawContext} context @param {Box} cellBox */
function drawCircle(context, { x, y, width, height }) {
  context.beginPath();
  context.arc(x + width / 2, y + height / 2, 0.36 * width, 0, 2 * Math.PI);
  strokePath(context, "#000", 3.5);
  strokePath(context, "#fff", 1.5);
}

/** @type {Renderer<ImagePanel>} */
export const imageRenderer = {
  computeLayout(panel, canvasWidth) {
    const [height, width] = panel.image ? [panel.image.height, panel.image.width] : getGrid(panel);
    const box = fitBox(
      canvasWidth,
      canvasWidth * panel.height_ratio,
      panel.aspect_ratio ?? height / width,
    );
    return { ...box, canvasHeight: box.height + (panel.heatmap ? LEGEND_HEIGHT_PX : 0) };
  },
  drawBase(context, panel, layout) {
    if (panel.image) {
      const sourceBox = panel.aspect_ratio ? getCenterCrop(panel.image, layout) : undefined;
      drawBitmap(context, panel.image, layout, shouldSmooth(panel.image), sourceBox);
    }
    if (panel.image && panel.heatmap) {
      // Desaturate the image, so that all color comes from the heatmap.
      context.globalCompositeOperation = "saturation";
      fillBox(context, layout, "#808080");
      context.globalCompositeOperation = "source-over";
    }
    if (panel.has_grid_lines) drawGridLines(context, layout, getGrid(panel));
    if (panel.crop_box) {
      const [left, top, right, bottom] = panel.crop_box;
      dimOutsideBox(context, layout, {
        x: layout.x + left * layout.width,
        y: layout.y + top * layout.height,
        width: (right - left) * layout.width,
        height: (bottom - top) * layout.height,
      });
    }
  },
  drawOverlay(context, panel, layout, { selections }) {
    const grid = getGrid(panel);
    const selectedIndex = selections[panel.selection ?? ""];
    if (panel.heatmap) {
      const heatmapBitmap = createPatchMapBitmap(panel.heatmap, selections, grid);
      context.globalAlpha = panel.image ? panel.heatmap.opacity : 1;
      drawBitmap(context, heatmapBitmap, layout, panel.heatmap.is_smooth);
      context.globalAlpha = 1;
      drawLegend(context, panel.heatmap, layout, selections);
    }
    if (panel.pixel_row_indices) {
      const pixelIndices = findRowPixels(panel.pixel_row_indices, selectedIndex);
      const boxes = getPixelRunBoxes(layout, panel.pixel_row_indices.shape, pixelIndices);
      return outlineBoxes(context, boxes, layout, panel.image);
    }
    if (panel.selectable_grids.length) {
      drawGridLines(context, layout, panel.selectable_grids[selectedIndex ?? 0]);
    }
    const circleIndex = panel.circled_cells.length > 1 ? selections[panel.circle_selection] : 0;
    for (const cellIndex of panel.circled_cells[circleIndex] ?? []) {
      drawCircle(context, getCellBox(layout, grid, cellIndex));
    }
    for (const selection of [panel.secondary_selection, panel.selection]) {
      const cellIndex = getSelectedCellIndex(panel, selections, selection);
      const color = selection === "key" ? SECONDARY_HIGHLIGHT_COLOR : PRIMARY_HIGHLIGHT_COLOR;
      if (cellIndex >= 0) drawHighlight(context, getCellBox(layout, grid, cellIndex), color);
    }
  },
  isInteractive: (panel) => Boolean(panel.grid && panel.selection),
  hitTest(panel, layout, x, y) {
    const cellIndex = findCellIndex(layout, getGrid(panel), x, y);
    return cellIndex === null ? null : buildSelections(panel, cellIndex);
  },
  moveSelection(panel, { selections }, dx, dy) {
    const cellIndex = Math.max(0, getSelectedCellIndex(panel, selections, panel.selection));
    return buildSelections(panel, moveCellIndex(getGrid(panel), cellIndex, dx, dy));
  },
};
