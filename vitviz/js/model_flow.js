// Renderer for the flow from the image to the label: a lane per displayed token.

/** @import { DrawContext, ModelFlow, Renderer, Selections } from "./types.js" */
/** @import { FlowLayout, Span } from "./model_flow_layout.js" */

import {
  addLabel,
  drawBitmap,
  drawGridLines,
  drawHighlight,
  fillBox,
  GRAY,
  strokePath,
} from "./drawing.js";
import { clamp, findCellIndex, getCellBox, getImageBox } from "./geometry.js";
import { drawCollapsedBlocks, drawOpenBlock } from "./model_flow_encoder.js";
import {
  CAPTION_FONT_SIZE,
  CAPTION_LINE_HEIGHT_PX,
  computeFlowLayout,
  ENCODER_STAGE_INDEX,
  getBlockSpans,
  getCenter,
  getLaneTokens,
  getSubspan,
  makeSpan,
} from "./model_flow_layout.js";
import { drawOutput, getEmbeddingSpans, getThreadCenter } from "./model_flow_output.js";
import {
  addPartLabel,
  drawCard,
  drawRibbon,
  drawTag,
  drawThread,
  drawVector,
  POOLED_COLOR,
  RIBBON_COLOR,
  SELECTED_COLOR,
} from "./model_flow_shapes.js";

const TOKEN_STAGE_INDEX = 2;
const SELECTED_RIBBON_COLOR = `${SELECTED_COLOR}cc`;
const POOLED_RIBBON_COLOR = `${POOLED_COLOR}66`;
const POSITION_LABELS = { added: "position", rotary: "rotation", off: "no position", none: "" };

/** Return the spans of the token's vector and of the position's, along the flow.
 * @param {ModelFlow} panel @param {FlowLayout} layout @returns {Span[]} */
function getVectorSpans({ position_mode }, { stageSpans }) {
  const [start, end] = stageSpans[TOKEN_STAGE_INDEX];
  const center = getCenter([start, end]) - 4;
  if (position_mode === "none") return [makeSpan(center, 0.6 * (end - start))];
  return [
    [start, center - 9],
    [center + 9, end - 8],
  ];
}

/** Draw the ribbons that spread the image over the patch lanes.
 * @param {DrawContext} context @param {ModelFlow} panel @param {FlowLayout} layout */
function drawImageRibbons(context, { lanes, prefix_token_names }, layout) {
  const [[, photoEnd], photoSpan] = layout.toSpans(layout.photoBox);
  const firstLane = lanes.findIndex((lane) => lane.start_index >= prefix_token_names.length);
  for (let laneIndex = firstLane; laneIndex < lanes.length; laneIndex++) {
    drawRibbon(
      context,
      layout,
      [photoEnd, layout.thumbnailSpan[0]],
      getSubspan(photoSpan, laneIndex - firstLane, lanes.length - firstLane),
      makeSpan(layout.getLaneCenter(laneIndex), layout.thumbnailSize),
      RIBBON_COLOR,
    );
  }
}

/** Draw each lane from its thumbnail through the encoder and, if it is pooled, to the embedding.
 * @param {DrawContext} context @param {ModelFlow} panel @param {FlowLayout} layout
 * @param {number} selectedLane @param {number} layerIndex */
function drawLaneRibbons(context, panel, layout, selectedLane, layerIndex) {
  const isSelectedPooled = panel.lanes[selectedLane].is_pooled;
  const threadStart = getBlockSpans(panel, layout, layerIndex)[layerIndex][1] - 2;
  const { ribbonWidth, thumbnailSpan, thumbnailSize } = layout;
  const [[tokenStart]] = getVectorSpans(panel, layout);
  const encoderEnd = layout.stageSpans[ENCODER_STAGE_INDEX][1];
  const [[embeddingStart], embeddingSpan] = getEmbeddingSpans(panel, layout);
  const pooledLanes = panel.lanes.filter((lane) => lane.is_pooled);
  panel.lanes.forEach((lane, laneIndex) => {
    let color = lane.is_pooled ? POOLED_RIBBON_COLOR : RIBBON_COLOR;
    if (laneIndex === selectedLane) color = SELECTED_RIBBON_COLOR;
    const laneCenter = layout.getLaneCenter(laneIndex);
    const span = makeSpan(laneCenter, ribbonWidth);
    const sourceSpan = makeSpan(laneCenter, thumbnailSize);
    drawRibbon(context, layout, [thumbnailSpan[1], tokenStart], sourceSpan, span, color);
    fillBox(context, layout.toBox([tokenStart, encoderEnd], span), color);
    if (!lane.is_pooled) {
      drawRibbon(
        context,
        layout,
        [encoderEnd, encoderEnd + 12],
        span,
        [laneCenter, laneCenter],
        color,
      );
      return;
    }
    const targetSpan = getSubspan(embeddingSpan, pooledLanes.indexOf(lane), pooledLanes.length);
    drawRibbon(context, layout, [encoderEnd, embeddingStart], span, targetSpan, color);
    if (isSelectedPooled) return;
    // Attention has mixed the selected token into this lane.
    drawThread(context, layout, [threadStart, encoderEnd], [laneCenter, laneCenter]);
    const threadCenter = clamp(getThreadCenter(layout), targetSpan[0] + 2, targetSpan[1] - 2);
    drawThread(context, layout, [encoderEnd, embeddingStart], [laneCenter, threadCenter]);
  });
}

/** Draw the patch of `tokenIndex`, or the name of a prefix token, and its vectors.
 * @param {DrawContext} context @param {ModelFlow} panel @param {FlowLayout} layout
 * @param {number} laneIndex @param {number} tokenIndex @param {boolean} isSelected */
function drawToken(context, panel, layout, laneIndex, tokenIndex, isSelected) {
  const { toBox, toPoint, thumbnailSpan, thumbnailSize } = layout;
  const laneCenter = layout.getLaneCenter(laneIndex);
  const box = toBox(thumbnailSpan, makeSpan(laneCenter, thumbnailSize));
  const patchIndex = tokenIndex - panel.prefix_token_names.length;
  if (patchIndex >= 0) {
    const sourceBox = getCellBox(getImageBox(panel.image), panel.grid, patchIndex);
    drawBitmap(context, panel.image, box, false, sourceBox);
  } else {
    drawCard(context, box, panel.lanes[laneIndex].is_pooled ? POOLED_COLOR : GRAY, { radius: 3 });
    const shortName = panel.prefix_token_names[tokenIndex].slice(0, 3).toUpperCase();
    addLabel(context, shortName, ...toPoint(getCenter(thumbnailSpan), laneCenter), {
      align: "center",
      fontSize: clamp(0.42 * thumbnailSize, 9, 13),
      isBold: true,
      opacity: 1,
    });
  }
  if (isSelected) {
    context.beginPath();
    context.rect(box.x, box.y, box.width, box.height);
    strokePath(context, SELECTED_COLOR, 3);
  }
  const vectorSpans = getVectorSpans(panel, layout);
  const vSpan = makeSpan(laneCenter, layout.ribbonWidth + 2);
  vectorSpans.forEach((uSpan, vectorIndex) => {
    const values = vectorIndex ? panel.positions : panel.tokens;
    const borderColor = isSelected ? SELECTED_COLOR : `${GRAY}99`;
    drawVector(context, toBox(uSpan, vSpan), values, tokenIndex, borderColor);
  });
  if (panel.position_mode !== "added") return;
  const [x, y] = toPoint(vectorSpans[0][1] + 9, laneCenter);
  context.beginPath();
  context.rect(x - 4, y, 8, 0);
  context.rect(x, y - 4, 0, 8);
  strokePath(context, context.theme.textColor, 1.3);
}

/** Mark the selected patch in the image, join it to its lane, and name the selected token.
 * @param {DrawContext} context @param {ModelFlow} panel @param {FlowLayout} layout
 * @param {number} laneIndex @param {number} tokenIndex */
function drawSelectedPatch(context, panel, layout, laneIndex, tokenIndex) {
  const { photoBox, thumbnailSpan } = layout;
  const patchIndex = tokenIndex - panel.prefix_token_names.length;
  const laneCenter = layout.getLaneCenter(laneIndex);
  if (patchIndex >= 0) {
    const cellBox = getCellBox(photoBox, panel.grid, patchIndex);
    const [[, cellEnd], cellSpan] = layout.toSpans(cellBox);
    const targetSpan = makeSpan(laneCenter, layout.thumbnailSize);
    drawRibbon(
      context,
      layout,
      [cellEnd, thumbnailSpan[0]],
      cellSpan,
      targetSpan,
      SELECTED_RIBBON_COLOR,
    );
    drawHighlight(context, cellBox);
  }
  const tokenName = panel.prefix_token_names[tokenIndex] ?? `patch ${patchIndex}`;
  const tagPoint = layout.isVertical
    ? layout.toPoint(thumbnailSpan[1] + 16, laneCenter)
    : layout.toPoint(photoBox.x + photoBox.width / 2, photoBox.y + photoBox.height + 18);
  drawTag(context, layout, tokenName, tagPoint, SELECTED_COLOR, "#1c2330");
}

/** @type {Renderer<ModelFlow, FlowLayout>} */
export const modelFlowRenderer = {
  computeLayout: computeFlowLayout,
  getDescription: ({ alt, rows }) =>
    [alt, ...rows.map((row) => `${row.label} ${row.text}`)].join(", "),
  drawBase(context, panel, layout) {
    layout.stages.forEach(({ textX, textAlign: align, titleY, captionY, captionLines }, index) => {
      const titleStyle = { align, fontSize: 15, isBold: true, opacity: 1 };
      addLabel(context, panel.flow_stages[index].title, textX, titleY, titleStyle);
      captionLines.forEach((line, lineIndex) => {
        const y = captionY + CAPTION_LINE_HEIGHT_PX * lineIndex;
        addLabel(context, line, textX, y, { align, fontSize: CAPTION_FONT_SIZE });
      });
    });
    drawImageRibbons(context, panel, layout);
    drawBitmap(context, panel.image, layout.photoBox, true);
    context.globalAlpha = 0.6;
    drawGridLines(context, layout.photoBox, panel.grid);
    context.globalAlpha = 1;
    getVectorSpans(panel, layout).forEach((uSpan, vectorIndex) => {
      const text = vectorIndex ? POSITION_LABELS[panel.position_mode] : "token";
      addPartLabel(context, layout, text, getCenter(uSpan));
    });
    drawOutput(context, panel, layout);
  },
  drawOverlay(context, panel, layout, { selections }) {
    const laneTokens = getLaneTokens(panel, selections.token);
    const selectedLane = laneTokens.indexOf(selections.token);
    drawCollapsedBlocks(context, panel, layout, selections.layer);
    drawLaneRibbons(context, panel, layout, selectedLane, selections.layer);
    laneTokens.forEach((tokenIndex, laneIndex) => {
      drawToken(context, panel, layout, laneIndex, tokenIndex, laneIndex === selectedLane);
    });
    drawSelectedPatch(context, panel, layout, selectedLane, selections.token);
    drawOpenBlock(context, panel, layout, selections);
  },
  isInteractive: () => true,
  /** @returns {Selections | null} */
  hitTest(panel, layout, x, y, { selections }) {
    const patchIndex = findCellIndex(layout.photoBox, panel.grid, x, y);
    if (patchIndex !== null) return { token: panel.prefix_token_names.length + patchIndex };
    const [u, v] = layout.toPoint(x, y);
    const laneIndex = Math.floor((v - layout.laneSpan[0]) / layout.lanePitch);
    if (!panel.lanes[laneIndex] || u < layout.thumbnailSpan[0]) return null;
    if (u < layout.stageSpans[TOKEN_STAGE_INDEX][1]) {
      return { token: getLaneTokens(panel, selections.token)[laneIndex] };
    }
    const blockSpans = getBlockSpans(panel, layout, selections.layer);
    const layer = blockSpans.findIndex(([start, end]) => start <= u && u < end);
    return layer < 0 ? null : { layer };
  },
  moveSelection: ({ grid, tokens }, { selections }, dx, dy) => ({
    token: clamp(selections.token + dx + dy * grid[1], 0, tokens.shape[0] - 1),
  }),
};
