// The last stages of the flow: the embedding, the head, the logits and the result.

/** @import { Bar, Box, DrawContext, ModelFlow, NdArray } from "./types.js" */
/** @import { FlowLayout, Span } from "./model_flow_layout.js" */

import { addLabel, fillBox, GRAY } from "./drawing.js";
import { clamp } from "./geometry.js";
import {
  getCenter,
  getSubspan,
  makeSpan,
  RESULT_CARD_HEIGHT_PX,
  RESULT_ROW_HEIGHT_PX,
  splitLines,
} from "./model_flow_layout.js";
import {
  addPartLabel,
  drawCard,
  drawRibbon,
  drawThread,
  drawVector,
  POOLED_COLOR,
} from "./model_flow_shapes.js";

const HEAD_STAGE_INDEX = 4;
const RESULT_STAGE_INDEX = 5;
const EMBEDDING_THICKNESS_PX = 14;
const LOGIT_BAR_WIDTH_PX = 14;

/** Return where the highest logit lies across the flow. The selected token's path runs there.
 * @param {FlowLayout} layout */
export const getThreadCenter = ({ isVertical, laneSpan }) =>
  laneSpan[0] + (isVertical ? 14 : RESULT_CARD_HEIGHT_PX / 2);

/** Return the embedding's spans along and across the flow. @param {ModelFlow} panel
 * @param {FlowLayout} layout */
export function getEmbeddingSpans({ logits }, { stageSpans, laneSpan }) {
  const [start, end] = stageSpans[HEAD_STAGE_INDEX];
  return /** @type {Span[]} */ ([
    makeSpan(start + (logits ? 0.29 : 0.55) * (end - start), EMBEDDING_THICKNESS_PX),
    [laneSpan[0] + 4, laneSpan[0] + 4 + 0.38 * (laneSpan[1] - laneSpan[0])],
  ]);
}

/** Return the box of each result row. The first is the card. @param {ModelFlow} panel
 * @param {FlowLayout} layout @returns {Box[]} */
function getRowBoxes({ rows }, { isVertical, stageSpans, laneSpan }) {
  const [start, end] = stageSpans[RESULT_STAGE_INDEX];
  const [x, right] = isVertical ? laneSpan : [start + 8, end - 1];
  const top = isVertical ? start + 28 : laneSpan[0];
  return rows.map((_, rowIndex) => ({
    x,
    y: rowIndex ? top + RESULT_CARD_HEIGHT_PX + 8 + (rowIndex - 1) * RESULT_ROW_HEIGHT_PX : top,
    width: right - x,
    height: rowIndex ? RESULT_ROW_HEIGHT_PX : RESULT_CARD_HEIGHT_PX,
  }));
}

/** @param {DrawContext} context @param {Bar} row @param {Box} box */
function drawResultCard(context, { label, text, tone }, box) {
  const isPredicted = tone === "main";
  drawCard(context, box, isPredicted ? "#0b66c3" : "#5c6472", { fillAlpha: "ff", radius: 10 });
  const maxWidth = box.width - 10;
  /** @param {number} size */
  const wrapLabel = (size) => splitLines(label, 1.1 * size, maxWidth);
  /** @param {number} size */
  const isFitting = (size) =>
    wrapLabel(size).length <= 2 &&
    wrapLabel(size).every((line) => 0.6 * size * line.length <= maxWidth);
  const fontSize = [21, 18, 15].find(isFitting) ?? 13;
  const wrappedLines = wrapLabel(fontSize);
  const lines = [...wrappedLines.slice(0, 2), wrappedLines.slice(2).join(" ")].filter(Boolean);
  const labelStyle = /** @type {const} */ ({ align: "center", color: "#fff", opacity: 1 });
  const [x, centerY] = [box.x + box.width / 2, box.y + box.height / 2];
  lines.forEach((line, lineIndex) => {
    const y = centerY - 11 + (fontSize + 1) * (lineIndex - (lines.length - 1) / 2);
    addLabel(context, line, x, y, { ...labelStyle, fontSize, isBold: true, maxWidth });
  });
  addLabel(context, text, x, centerY + 3 + 0.5 * (fontSize + 1) * lines.length, {
    ...labelStyle,
    fontSize: 16,
  });
}

/** @param {DrawContext} context @param {Bar} row @param {Box} box */
function drawResultRow(context, { label, text, fraction, tone }, { x, y, width }) {
  const maxWidth = width - 7.5 * text.length - 4;
  addLabel(context, label, x, y + 12, { fontSize: 13, maxWidth });
  addLabel(context, text, x + width, y + 12, { fontSize: 13, align: "right" });
  const barBox = { x, y: y + 22, width, height: 4 };
  fillBox(context, barBox, `${GRAY}2e`);
  const color = tone === "main" ? POOLED_COLOR : GRAY;
  fillBox(context, { ...barBox, width: width * clamp(fraction, 0, 1) }, color);
}

/** Return the span of each of `logits` across the flow. Those with a row come first.
 * @param {FlowLayout} layout @param {number} logitCount @param {Box[]} rowBoxes */
function getLogitSpans(layout, logitCount, rowBoxes) {
  const { isVertical, laneSpan } = layout;
  const leadingSpans = rowBoxes.map(({ y, height }, rowIndex) =>
    makeSpan(
      isVertical ? getThreadCenter(layout) + 29 * rowIndex : y + height / 2,
      LOGIT_BAR_WIDTH_PX,
    ),
  );
  const start = leadingSpans[leadingSpans.length - 1][1] + 12;
  const otherCount = logitCount - rowBoxes.length;
  const end = Math.min(laneSpan[1], start + LOGIT_BAR_WIDTH_PX * otherCount);
  const otherSpans = Array.from({ length: otherCount }, (_, index) =>
    makeSpan(
      getCenter(getSubspan([start, end], index, otherCount)),
      (0.7 * (end - start)) / otherCount,
    ),
  );
  return [...leadingSpans, ...otherSpans];
}

/** Draw the head and a bar for each logit, and join the highest logit to the card.
 * @param {DrawContext} context @param {ModelFlow} panel @param {FlowLayout} layout
 * @param {NdArray} logits @param {Box[]} rowBoxes */
function drawHead(context, panel, layout, logits, rowBoxes) {
  const { toBox, toPoint } = layout;
  const [[, headStart], embeddingSpan] = getEmbeddingSpans(panel, layout);
  const [stageStart, stageEnd] = layout.stageSpans[HEAD_STAGE_INDEX];
  const headEnd = stageStart + 0.57 * (stageEnd - stageStart);
  const values = Array.from(logits);
  const logitSpans = getLogitSpans(layout, values.length, rowBoxes);
  /** @type {Span} */
  const outputSpan = [logitSpans[0][0], logitSpans[values.length - 1][1]];
  drawRibbon(context, layout, [headStart, headEnd], embeddingSpan, outputSpan, `${POOLED_COLOR}33`);
  const headPoint = toPoint((headStart + headEnd) / 2, getThreadCenter(layout) + 20);
  if (layout.isVertical) addPartLabel(context, layout, "head", (headStart + headEnd) / 2);
  else addLabel(context, "head", ...headPoint, { align: "center" });
  addPartLabel(context, layout, panel.logits_name, (headEnd + stageEnd) / 2 - 6);

  const [minValue, maxValue] = [Math.min(0, ...values), Math.max(0, ...values)];
  const scale = (stageEnd - headEnd - 26) / (maxValue - minValue || 1);
  /** @param {number} value */
  const toU = (value) => headEnd + 2 + (value - minValue) * scale;
  const [[cardStart], cardSpan] = layout.toSpans(rowBoxes[0]);
  /** @type {Span} */
  const uSpan = [toU(Math.max(0, values[0])), cardStart];
  const targetSpan = makeSpan(getCenter(cardSpan), 0.6 * RESULT_CARD_HEIGHT_PX);
  const topCenter = getCenter(logitSpans[0]);
  drawRibbon(context, layout, uSpan, logitSpans[0], targetSpan, `${POOLED_COLOR}66`);
  drawThread(context, layout, [headStart, uSpan[0]], [topCenter, topCenter]);
  drawThread(context, layout, uSpan, [topCenter, getCenter(targetSpan)]);
  fillBox(context, toBox(makeSpan(toU(0), 1), outputSpan), GRAY);
  values.forEach((value, index) => {
    const box = toBox([toU(Math.min(0, value)), toU(Math.max(0, value))], logitSpans[index]);
    fillBox(context, box, index ? `${GRAY}aa` : POOLED_COLOR);
    const text = panel.logit_texts[index] ?? "";
    const labelStyle = { fontSize: 11, isBold: !index };
    if (!layout.isVertical) addLabel(context, text, toU(0) + 3, box.y - 8, labelStyle);
    else if (text) {
      const [x, y] = toPoint(headEnd - 7, getCenter(logitSpans[index]));
      // The card hides the selected token's path behind the first value.
      if (!index) drawCard(context, { x: x - 15, y: y - 7, width: 30, height: 14 }, POOLED_COLOR);
      addLabel(context, text, x, y, { ...labelStyle, align: "center" });
    }
  });
  const otherCount = panel.logit_count - rowBoxes.length;
  if (!otherCount) return;
  const otherCenter = getCenter([logitSpans[rowBoxes.length][0], outputSpan[1]]);
  const otherU = toU(Math.max(0, values[Math.floor((rowBoxes.length + values.length) / 2)])) + 10;
  addLabel(context, `${otherCount.toLocaleString("en")} more`, ...toPoint(otherU, otherCenter), {
    align: layout.isVertical ? "center" : "left",
    fontSize: 11,
  });
}

/** @param {DrawContext} context @param {ModelFlow} panel @param {FlowLayout} layout */
export function drawOutput(context, panel, layout) {
  const [uSpan, vSpan] = getEmbeddingSpans(panel, layout);
  const rowBoxes = panel.rows.length ? getRowBoxes(panel, layout) : [];
  if (panel.logits) drawHead(context, panel, layout, panel.logits, rowBoxes);
  else if (rowBoxes.length) {
    const [[cardStart], cardSpan] = layout.toSpans(rowBoxes[0]);
    const targetSpan = makeSpan(getCenter(cardSpan), 0.6 * RESULT_CARD_HEIGHT_PX);
    drawRibbon(context, layout, [uSpan[1], cardStart], vSpan, targetSpan, `${POOLED_COLOR}33`);
    drawThread(
      context,
      layout,
      [uSpan[1], cardStart],
      [getThreadCenter(layout), getCenter(cardSpan)],
    );
  }
  drawVector(context, layout.toBox(uSpan, vSpan), panel.embedding, 0, POOLED_COLOR);
  const { isVertical } = layout;
  const nameLines = isVertical ? [panel.embedding_name] : panel.embedding_name.split(/ (?=\S+$)/);
  nameLines.forEach((line, lineIndex) => {
    const point = isVertical
      ? layout.toPoint(getCenter(uSpan), vSpan[1] + 6)
      : layout.toPoint(getCenter(uSpan), layout.laneSpan[0] - 24 + 13 * lineIndex);
    addLabel(context, line, ...point, { align: isVertical ? "left" : "center" });
  });
  panel.rows.forEach((row, rowIndex) => {
    (rowIndex ? drawResultRow : drawResultCard)(context, row, rowBoxes[rowIndex]);
  });
}
