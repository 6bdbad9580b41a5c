// Layout of the flow. `u` is the coordinate along the flow, and `v` the one across it: (x, y) on a
// wide canvas, and (y, x) on a narrow one.

/** @import { Box, ModelFlow } from "./types.js" */
/** @typedef {ReturnType<typeof computeFlowLayout>} FlowLayout */
/** @typedef {[number, number]} Span start and end on one axis */

import { clamp, fitBox } from "./geometry.js";

export const ENCODER_STAGE_INDEX = 3;
export const CAPTION_FONT_SIZE = 13;
export const CAPTION_LINE_HEIGHT_PX = 16;
export const RESULT_CARD_HEIGHT_PX = 84;
export const RESULT_ROW_HEIGHT_PX = 34;

const MIN_HORIZONTAL_WIDTH_PX = 700;
const STAGE_WIDTH_WEIGHTS = [172, 104, 122, 232, 166, 128];
const MIN_VERTICAL_LENGTHS_PX = [0, 104, 130, 270, 190, 0];
const CHARACTER_WIDTH_EM = 0.54; // the mean in a wide font, since a layout cannot measure text
const LINK_HEIGHT_PX = 24;

/** @param {ModelFlow} panel */
export const getDepth = (panel) => panel.self_weights.shape[0];

/** @param {Span} span */
export const getCenter = ([start, end]) => (start + end) / 2;

/** @param {number} center @param {number} size @returns {Span} */
export const makeSpan = (center, size) => [center - size / 2, center + size / 2];

/** Return part `index` of `count` equal parts of `span`.
 * @param {Span} span @param {number} index @param {number} count @returns {Span} */
export function getSubspan([start, end], index, count) {
  const size = (end - start) / count;
  return [start + index * size, start + (index + 1) * size];
}

/** Split `text` at spaces into lines of about `maxWidth` pixels.
 * @param {string} text @param {number} fontSize @param {number} maxWidth */
export function splitLines(text, fontSize, maxWidth) {
  const maxLength = Math.max(1, Math.floor(maxWidth / (CHARACTER_WIDTH_EM * fontSize)));
  return text.match(new RegExp(`\\S.{0,${maxLength - 1}}(?= |$)|\\S+`, "g")) ?? [];
}

/** Return the stages as columns, with titles above the lanes and captions below.
 * @param {ModelFlow} panel @param {number} width */
function computeColumns({ flow_stages, image }, width) {
  const weights = STAGE_WIDTH_WEIGHTS.slice(0, flow_stages.length);
  const scale = width / weights.reduce((sum, weight) => sum + weight);
  /** @type {Span} */
  const laneSpan = [62, 62 + clamp(0.385 * width, 340, 460)];
  const captionY = laneSpan[1] + 36;
  const captions = flow_stages.map(({ caption }, stageIndex) =>
    splitLines(caption, CAPTION_FONT_SIZE, weights[stageIndex] * scale - 6),
  );
  const linkY =
    captionY + CAPTION_LINE_HEIGHT_PX * (Math.max(...captions.map((lines) => lines.length)) - 0.5);
  const height = linkY + (flow_stages[0].detail_page ? LINK_HEIGHT_PX : 4);
  let endX = 0;
  const stages = captions.map((captionLines, stageIndex) => {
    const box = { x: endX, y: 0, width: weights[stageIndex] * scale, height };
    endX += box.width;
    const textX = box.x + box.width / 2;
    const textAlign = /** @type {"left" | "center"} */ ("center");
    return { box, captionLines, textX, textAlign, titleY: 18, captionY, linkY };
  });
  const photoSize = fitBox(stages[0].box.width - 4, 300, image.height / image.width);
  const photoY = getCenter(laneSpan) - photoSize.height / 2;
  return { stages, laneSpan, height, photoBox: { ...photoSize, x: photoSize.x + 2, y: photoY } };
}

/** Return the stages as rows, with the text left of the lanes.
 * @param {ModelFlow} panel @param {number} width */
function computeRows({ flow_stages, image, rows }, width) {
  const textWidth = clamp(0.29 * width, 96, 210);
  /** @type {Span} */
  const laneSpan = [textWidth + 20, Math.max(width - 4, textWidth + 120)];
  const photoSize = fitBox(laneSpan[1] - laneSpan[0], 240, image.height / image.width);
  const resultLength = 36 + RESULT_CARD_HEIGHT_PX + RESULT_ROW_HEIGHT_PX * (rows.length - 1);
  const minLengths = MIN_VERTICAL_LENGTHS_PX.with(0, photoSize.height + 18).with(-1, resultLength);
  let height = 0;
  const stages = flow_stages.map(({ caption }, stageIndex) => {
    const captionLines = splitLines(caption, CAPTION_FONT_SIZE, textWidth);
    const y = height;
    const linkY = y + 26 + CAPTION_LINE_HEIGHT_PX * captionLines.length;
    height = Math.max(y + minLengths[stageIndex], linkY + LINK_HEIGHT_PX + 6);
    const box = { x: 0, y, width, height: height - y };
    const textAlign = /** @type {"left" | "center"} */ ("left");
    return { box, captionLines, textX: 0, textAlign, titleY: y + 14, captionY: y + 34, linkY };
  });
  const photoBox = { ...photoSize, x: laneSpan[0] + photoSize.x, y: 4 };
  return { stages, laneSpan, height, photoBox };
}

/** @param {ModelFlow} panel @param {number} width */
export function computeFlowLayout(panel, width) {
  const isVertical = width < MIN_HORIZONTAL_WIDTH_PX;
  const { stages, laneSpan, height, photoBox } = (isVertical ? computeRows : computeColumns)(
    panel,
    width,
  );
  /** Return the spans of `box` along and across the flow. @param {Box} box @returns {Span[]} */
  function toSpans(box) {
    /** @type {Span[]} */
    const spans = [
      [box.x, box.x + box.width],
      [box.y, box.y + box.height],
    ];
    return isVertical ? spans.reverse() : spans;
  }
  const stageSpans = stages.map(({ box }) => toSpans(box)[0]);
  const lanePitch = (laneSpan[1] - laneSpan[0]) / panel.lanes.length;
  const thumbnailSize = Math.min(0.8 * lanePitch, 40);
  return {
    x: 0,
    y: 0,
    width,
    height,
    canvasHeight: height,
    isVertical,
    stages,
    stageSpans,
    photoBox,
    laneSpan,
    lanePitch,
    thumbnailSize,
    thumbnailSpan: makeSpan(getCenter(stageSpans[1]) + 6, thumbnailSize),
    ribbonWidth: Math.min(0.36 * lanePitch, 16),
    toSpans,
    /** Convert (u, v) to (x, y), or the reverse.
     * @param {number} u @param {number} v @returns {[number, number]} */
    toPoint: (u, v) => (isVertical ? [v, u] : [u, v]),
    /** @param {Span} uSpan @param {Span} vSpan @returns {Box} */
    toBox(uSpan, vSpan) {
      const [[left, right], [top, bottom]] = isVertical ? [vSpan, uSpan] : [uSpan, vSpan];
      return { x: left, y: top, width: right - left, height: bottom - top };
    },
    /** @param {number} laneIndex */
    getLaneCenter: (laneIndex) => laneSpan[0] + (laneIndex + 0.5) * lanePitch,
  };
}

/** Return the span of each block along the flow. Block `openIndex` is expanded, so a pointer that
 * opens a block is still inside it afterwards.
 * @param {ModelFlow} panel @param {FlowLayout} layout @param {number} openIndex @returns {Span[]} */
export function getBlockSpans(panel, { stageSpans }, openIndex) {
  const [start, end] = stageSpans[ENCODER_STAGE_INDEX];
  const depth = getDepth(panel);
  const length = end - start - 10;
  const pitch = Math.min((0.42 * length) / Math.max(depth - 1, 1), 22);
  const expansion = length - pitch * depth;
  /** @param {number} index */
  const getEdge = (index) => start + 6 + pitch * index + (index > openIndex ? expansion : 0);
  return Array.from({ length: depth }, (_, index) => [getEdge(index), getEdge(index + 1)]);
}

/** Return the index of the token that each lane displays.
 * @param {ModelFlow} panel @param {number} selectedIndex */
export function getLaneTokens({ lanes }, selectedIndex) {
  const selectedLaneIndex = lanes.findLastIndex((lane) => lane.start_index <= selectedIndex);
  return lanes.map((lane) => lane.token_index).with(selectedLaneIndex, selectedIndex);
}
