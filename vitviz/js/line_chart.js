// Renderer for line charts. A chart's selection indexes its points, and then its legend entries.

/** @import { Box, DrawContext, Layout, LineChart, Renderer, Selections, Series } from "./types.js" */
/** @typedef {Layout & {legendBoxes: Box[]}} ChartLayout */

import { addLabel, fillBox, GRAY, getLeftTickMargin, ORANGE, strokePath } from "./drawing.js";
import { clamp } from "./geometry.js";

const CHARACTER_WIDTH_PX = 6.2;
const ROW_HEIGHT_PX = 19;
const X_AXIS_HEIGHT_PX = 42;
const SWATCH_WIDTH_PX = 26;
const HOVER_RADIUS_PX = 30;
const DASH_PATTERNS = { solid: [], dash: [8, 6], dot: [2.5, 3] };

/** @param {LineChart} panel */
const getSelectionName = (panel) => panel.selection ?? `chart ${panel.title}`;

/** @param {LineChart} panel */
const listPoints = (panel) =>
  panel.series.flatMap((series) =>
    series.points.map((point, index) => ({ series, point, text: series.point_texts[index] })),
  );

/** Return the selected series, if a legend entry is selected.
 * @param {LineChart} panel @param {Selections} selections */
const findSelectedSeries = (panel, selections) =>
  panel.series[selections[getSelectionName(panel)] - listPoints(panel).length];

/** Convert x and y positions in [0, 1] to pixels. @param {Box} box @param {number[]} point */
const toPixels = (box, [x, ...yPositions]) => [
  box.x + x * box.width,
  ...yPositions.map((y) => box.y + (1 - y) * box.height),
];

/** @param {DrawContext} context @param {number[]} center @param {number} radius */
function traceCircle(context, [x, y], radius) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
}

/** @param {DrawContext} context @param {Series} series
 * @param {number[][]} linePoints in pixels @param {number[][]} markerPoints */
function drawSeries(context, { color, dash, mode }, linePoints, markerPoints = linePoints) {
  if (mode.includes("lines")) {
    context.beginPath();
    for (const [x, y] of linePoints) context.lineTo(x, y);
    context.setLineDash(DASH_PATTERNS[dash]);
    strokePath(context, color, 2);
    context.setLineDash([]);
  }
  if (mode === "lines") return;
  context.fillStyle = color;
  for (const [x, y, ...errorBarEnds] of markerPoints) {
    traceCircle(context, [x, y], 3);
    context.fill();
    for (const endY of errorBarEnds) {
      context.fillRect(x - 0.5, y, 1, endY - y);
      context.fillRect(x - 3, endY - 0.5, 6, 1);
    }
  }
}

/** @param {DrawContext} context @param {LineChart} panel @param {Box} box */
function drawAxes(context, { axis_labels: [xLabel, yLabel], x_ticks, y_ticks }, box) {
  const bottom = box.y + box.height;
  addLabel(context, yLabel, 0, 8, { maxWidth: box.x + box.width });
  addLabel(context, xLabel, box.x + box.width / 2, bottom + 31, { align: "center" });
  for (const [position, label] of y_ticks) {
    const y = Math.round(bottom - position * box.height);
    fillBox(context, { ...box, y, height: 1 }, `${GRAY}44`);
    addLabel(context, label, box.x - 6, y, { align: "right" });
  }
  const labelWidth = CHARACTER_WIDTH_PX * Math.max(...x_ticks.map(([, label]) => label.length));
  let previousX = -Infinity;
  for (const [position, label] of x_ticks) {
    const x = Math.round(box.x + position * box.width);
    fillBox(context, { x, y: bottom, width: 1, height: 4 }, GRAY);
    if (x - previousX < labelWidth + 4) continue;
    addLabel(context, label, x, bottom + 13, { align: "center" });
    previousX = x;
  }
}

/** @type {Renderer<LineChart, ChartLayout>} */
export const lineChartRenderer = {
  computeLayout(panel, canvasWidth) {
    const x = Math.max(8, getLeftTickMargin([panel.y_ticks.map(([, label]) => label), []]));
    const y = panel.axis_labels[1] ? 26 : 8;
    const height = panel.plot_height_px;
    let entryX = 0;
    let canvasHeight = y + height + X_AXIS_HEIGHT_PX + (panel.has_legend ? ROW_HEIGHT_PX : 0);
    const legendBoxes = (panel.has_legend ? panel.series : []).map(({ name }) => {
      const width = SWATCH_WIDTH_PX + CHARACTER_WIDTH_PX * name.length + 20;
      if (entryX && entryX + width > canvasWidth) {
        entryX = 0;
        canvasHeight += ROW_HEIGHT_PX;
      }
      entryX += width;
      return { x: entryX - width, y: canvasHeight - ROW_HEIGHT_PX, width, height: ROW_HEIGHT_PX };
    });
    return { x, y, width: canvasWidth - x - 12, height, canvasHeight, legendBoxes };
  },
  getDescription: ({ series }) =>
    series.map(({ name, point_texts }) => `${name}, ending at ${point_texts.at(-1)}`).join("; "),
  getBaseCacheKey: (panel, { selections }) => findSelectedSeries(panel, selections)?.name,
  drawBase(context, panel, layout, { selections }) {
    drawAxes(context, panel, layout);
    const selectedSeries = findSelectedSeries(panel, selections);
    panel.series.forEach((series, seriesIndex) => {
      context.globalAlpha = selectedSeries && selectedSeries !== series ? 0.15 : 1;
      const points = series.points.map((point) => toPixels(layout, point));
      drawSeries(context, series, points);
      const box = layout.legendBoxes[seriesIndex];
      if (!box) return;
      const y = box.y + box.height / 2;
      const swatch = [0, 0.5, 1].map((fraction) => [box.x + fraction * SWATCH_WIDTH_PX, y]);
      drawSeries(context, series, swatch, [swatch[1]]);
      const labelStyle = { color: context.theme.textColor, opacity: 1 };
      addLabel(context, series.name, box.x + SWATCH_WIDTH_PX + 5, y, labelStyle);
    });
    context.globalAlpha = 1;
  },
  drawOverlay(context, panel, layout, { selections }) {
    const selectedPoint = listPoints(panel)[selections[getSelectionName(panel)]];
    if (!selectedPoint) return;
    const { series, point, text } = selectedPoint;
    const [x, y] = toPixels(layout, point);
    traceCircle(context, [x, y], 5.5);
    const color = panel.selection ? ORANGE : series.color;
    context.fillStyle = color;
    context.fill();
    strokePath(context, context.theme.textColor, 2);

    const lines = [...(panel.has_legend ? [series.name] : []), ...text.split("\n")];
    context.font = `600 12px ${context.theme.fontFamily}`;
    const width = 14 + Math.max(...lines.map((line) => context.measureText(line).width));
    const height = 8 + 15 * lines.length;
    const maxLeft = layout.x + layout.width - width;
    let left = clamp(x - width / 2, layout.x, maxLeft);
    let top = y - height - 10 < layout.y ? y + 10 : y - height - 10;
    if (panel.selection) {
      // A permanent label takes a corner that a falling line leaves empty.
      const isTopRightEmpty = series.points.every(([x, y]) => x < 0.55 || y < 0.7);
      left = isTopRightEmpty ? maxLeft : layout.x;
      top = isTopRightEmpty ? layout.y : layout.y + layout.height - height;
      context.beginPath();
      context.moveTo(x, y);
      context.lineTo(clamp(x, left, left + width), clamp(y, top, top + height));
      strokePath(context, color, 1.5);
    }
    fillBox(context, { x: left, y: top, width, height }, context.theme.backgroundColor);
    context.beginPath();
    context.rect(left, top, width, height);
    strokePath(context, color, 1.5);
    lines.forEach((line, lineIndex) => {
      const isBold = line === lines.at(-1);
      const labelStyle = { color: context.theme.textColor, opacity: 1, isBold };
      addLabel(context, line, left + 7, top + 11.5 + 15 * lineIndex, labelStyle);
    });
  },
  isInteractive: () => true,
  hitTest(panel, layout, x, y) {
    const distances = listPoints(panel).map(({ point }) => {
      const [pointX, pointY] = toPixels(layout, point);
      return Math.hypot(pointX - x, panel.selection ? 0 : pointY - y);
    });
    if (panel.selection) return { [panel.selection]: distances.indexOf(Math.min(...distances)) };
    const legendIndex = layout.legendBoxes.findIndex(
      (box) => x >= box.x && x < box.x + box.width && y >= box.y && y < box.y + box.height,
    );
    const pointIndex = distances.indexOf(Math.min(HOVER_RADIUS_PX, ...distances)); // -1 deselects
    return {
      [getSelectionName(panel)]: legendIndex < 0 ? pointIndex : distances.length + legendIndex,
    };
  },
  moveSelection(panel, { selections }, dx, dy) {
    const name = getSelectionName(panel);
    const pointIndex = (selections[name] ?? -1) + dx + dy;
    return { [name]: clamp(pointIndex, panel.selection ? 0 : -1, listPoints(panel).length - 1) };
  },
};
