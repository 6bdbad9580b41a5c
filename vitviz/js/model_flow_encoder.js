// The encoder stage of the flow: a stack of blocks, with the selected one expanded.

/** @import { DrawContext, ModelFlow, Selections } from "./types.js" */
/** @import { FlowLayout, Span } from "./model_flow_layout.js" */

import { fillBox } from "./drawing.js";
import {
  getBlockSpans,
  getCenter,
  getDepth,
  getLaneTokens,
  makeSpan,
} from "./model_flow_layout.js";
import {
  ATTENTION_COLOR,
  addPartLabel,
  drawCard,
  drawCurve,
  drawRibbon,
  drawTag,
  MLP_COLOR,
  SELECTED_COLOR,
} from "./model_flow_shapes.js";
import { getFlatIndex } from "./selections.js";

/** Return the quantized weight that the token of `queryLane` gives the token of `keyLane`.
 * @param {ModelFlow} panel @param {number[]} laneTokens @param {number} layer
 * @param {number} queryLane @param {number} keyLane */
function getWeightLevel(panel, laneTokens, layer, queryLane, keyLane) {
  const [query, key] = [laneTokens[queryLane], laneTokens[keyLane]];
  const indices = { layer, query, key, queryLane, keyLane };
  /** @param {ModelFlow["self_weights"]} levels @param {string[]} axisNames */
  const getLevel = (levels, ...axisNames) => levels[getFlatIndex(axisNames, levels.shape, indices)];
  if (queryLane === keyLane) return getLevel(panel.self_weights, "layer", "query");
  return key === panel.lanes[keyLane].token_index
    ? getLevel(panel.weights_to_lanes, "layer", "query", "keyLane")
    : getLevel(panel.weights_from_lanes, "layer", "queryLane", "key");
}

/** Draw a line from each key to each query. Those that leave the selected token are on top.
 * @param {DrawContext} context @param {ModelFlow} panel @param {FlowLayout} layout
 * @param {Span} uSpan @param {Selections} selections */
function drawAttention(context, panel, layout, uSpan, { token, layer }) {
  const laneTokens = getLaneTokens(panel, token);
  const selectedLane = laneTokens.indexOf(token);
  const otherLanes = [...laneTokens.keys()].filter((laneIndex) => laneIndex !== selectedLane);
  for (const keyLane of [...otherLanes, selectedLane]) {
    const isSelected = keyLane === selectedLane;
    for (const queryLane of laneTokens.keys()) {
      const strength = getWeightLevel(panel, laneTokens, layer, queryLane, keyLane) / 255;
      context.globalAlpha = isSelected ? 1 : 0.16 + 0.45 * strength;
      drawCurve(
        context,
        layout,
        uSpan,
        [layout.getLaneCenter(keyLane), layout.getLaneCenter(queryLane)],
        isSelected ? SELECTED_COLOR : ATTENTION_COLOR,
        1.1 + 0.26 * layout.ribbonWidth * strength,
      );
    }
  }
  context.globalAlpha = 1;
}

/** Draw each lane's MLP as a shape that widens and narrows again.
 * @param {DrawContext} context @param {ModelFlow} panel @param {FlowLayout} layout
 * @param {Span} uSpan @param {number} selectedLane */
function drawMlps(context, { lanes }, layout, [start, end], selectedLane) {
  const center = Math.round(getCenter([start, end])); // so that the halves have no seam
  for (const laneIndex of lanes.keys()) {
    const laneCenter = layout.getLaneCenter(laneIndex);
    const inputSpan = makeSpan(laneCenter, 0.45 * layout.ribbonWidth);
    const hiddenSpan = makeSpan(laneCenter, 1.8 * layout.ribbonWidth);
    const color = laneIndex === selectedLane ? SELECTED_COLOR : `${MLP_COLOR}99`;
    for (const edge of [start, end]) {
      drawRibbon(context, layout, [edge, center], inputSpan, hiddenSpan, color);
    }
  }
}

/** Draw the collapsed blocks, which the lanes then cross.
 * @param {DrawContext} context @param {ModelFlow} panel @param {FlowLayout} layout
 * @param {number} openIndex */
export function drawCollapsedBlocks(context, panel, layout, openIndex) {
  const blockSpans = getBlockSpans(panel, layout, openIndex);
  for (const [firstIndex, lastIndex] of [
    [0, openIndex - 1],
    [openIndex + 1, blockSpans.length - 1],
  ]) {
    if (lastIndex <= firstIndex) continue;
    const [start, end] = [blockSpans[firstIndex][0], blockSpans[lastIndex][1]];
    const text = `blocks ${firstIndex + 1}–${lastIndex + 1}`;
    if (end - start > 5.5 * text.length) addPartLabel(context, layout, text, (start + end) / 2);
  }
  blockSpans.forEach(([start, end], layerIndex) => {
    if (layerIndex === openIndex) return;
    const box = layout.toBox(makeSpan((start + end) / 2, 0.62 * (end - start)), layout.laneSpan);
    drawCard(context, box, ATTENTION_COLOR, { fillAlpha: "38", strokeAlpha: "38" });
  });
}

/** @param {DrawContext} context @param {ModelFlow} panel @param {FlowLayout} layout
 * @param {Selections} selections */
export function drawOpenBlock(context, panel, layout, selections) {
  const { isVertical, laneSpan, toBox, toPoint } = layout;
  const blockSpan = getBlockSpans(panel, layout, selections.layer)[selections.layer];
  const [start, end] = [blockSpan[0] + 2, blockSpan[1] - 2];
  const splitU = start + 0.72 * (end - start);
  drawCard(context, toBox([start, end], laneSpan), ATTENTION_COLOR, { fillAlpha: "0d" });
  fillBox(context, toBox([splitU, end - 1], [laneSpan[0] + 1, laneSpan[1] - 1]), `${MLP_COLOR}14`);
  drawAttention(context, panel, layout, [start, splitU], selections);
  const selectedLane = getLaneTokens(panel, selections.token).indexOf(selections.token);
  drawMlps(context, panel, layout, [splitU, end], selectedLane);
  addPartLabel(context, layout, "attention", (start + splitU) / 2);
  addPartLabel(context, layout, "MLP", (splitU + end) / 2);
  const isSelectedLeft = selectedLane < panel.lanes.length / 2;
  const tagPoint = isVertical
    ? toPoint(start - 9, isSelectedLeft ? laneSpan[1] - 54 : laneSpan[0] + 54)
    : toPoint((start + end) / 2, laneSpan[1] + 6);
  const blockName = `block ${selections.layer + 1} of ${getDepth(panel)}`;
  drawTag(context, layout, blockName, tagPoint, "#6d47cf", "#fff");
}
