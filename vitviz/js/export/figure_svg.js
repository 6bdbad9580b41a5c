// Layout of a whole figure as one SVG document, on the 12-column grid of figure.css.

/** @import { Figure, Selections } from "../types.js" */

import { fillBox, GRAY } from "../drawing.js";
import { rasterizeLabels } from "../labels.js";
import { CANVAS_RENDERERS } from "../panel_view.js";
import { resolveText } from "../selections.js";
import { drawGallery, drawTable } from "./static_bodies.js";
import { SvgContext } from "./svg_context.js";
import { escapeXml, formatElement } from "./svg_markup.js";
import { FONT_FAMILY, sanitizeText } from "./svg_text.js";
import { drawTextBlock, makeRuns } from "./text_blocks.js";

const WIDTH_PX = 1008;
const MARGIN_PX = 24;
const CONTENT_WIDTH_PX = WIDTH_PX - 2 * MARGIN_PX;
const COLUMN_COUNT = 12;
const COLUMN_GAP_PX = 18;
const ROW_GAP_PX = 14;
const STACK_GAP_PX = 10;
const CODE_PADDING_PX = 12;
const HIGHLIGHT_OVERFLOW_PX = 4; // keeps the outline of a cell at the edge of a canvas whole
const THEME = {
  fontFamily: FONT_FAMILY,
  textColor: "#1a1c23",
  primaryColor: "#2b8ad6",
  backgroundColor: "#ffffff",
};
const HEADING_STYLE = { fontSize: 20, lineHeight: 27 };
const TITLE_STYLE = { fontSize: 15, lineHeight: 21 };
const PROSE_STYLE = { fontSize: 15, lineHeight: 23 };
const CAPTION_STYLE = { fontSize: 13, lineHeight: 18, opacity: 0.85 };
const CODE_STYLE = { fontSize: 12, lineHeight: 18 };
/** The kinds of panel that consist only of controls. */
const OMITTED_KINDS = ["GuidedTour"];

/** Draws at the origin, and returns the height.
 * @typedef {(context: any, panel: any, width: number, selections: Selections) => number} PanelPainter */

/** @type {PanelPainter} */
function drawCanvasBody(context, panel, width, selections) {
  const renderer = CANVAS_RENDERERS[panel.kind];
  const state = { selections, edits: [], pendingCellIndices: [], stageProgress: selections.stage };
  const layout = renderer.computeLayout(panel, width);
  const margin = HIGHLIGHT_OVERFLOW_PX;
  for (const drawLayer of [renderer.drawBase, renderer.drawOverlay]) {
    context.save();
    context.beginPath();
    context.rect(-margin, -margin, width + 2 * margin, layout.canvasHeight + 2 * margin);
    context.clip();
    context.beginPath();
    drawLayer?.call(renderer, context, panel, layout, state);
    context.restore();
  }
  rasterizeLabels(context);
  return layout.canvasHeight;
}

/** @type {PanelPainter} */
function drawHeadline(context, { title, caption }, width, selections) {
  const runs = [
    ...makeRuns(resolveText(title, selections), "bold"),
    ...makeRuns(` ${resolveText(caption, selections)}`),
  ];
  return drawTextBlock(context, runs, TITLE_STYLE, 0, 0, width);
}

/** @type {PanelPainter} */
function drawParagraph(context, { caption, is_code }, width, selections) {
  const text = resolveText(caption, selections);
  if (!is_code) {
    const runs = text
      .split("**")
      .flatMap((segment, index) => makeRuns(segment, index % 2 ? "bold" : "regular"));
    return drawTextBlock(context, runs, PROSE_STYLE, 0, 0, width);
  }
  const [runs, padding] = [makeRuns(text, "code"), CODE_PADDING_PX];
  const height =
    drawTextBlock(context, runs, CODE_STYLE, padding, padding, width - 2 * padding) + 2 * padding;
  fillBox(context, { x: 0, y: 0, width, height }, `${GRAY}1a`);
  return height;
}

/** Return a painter that draws a title, then the body, then a caption.
 * @param {PanelPainter} drawBody @returns {PanelPainter} */
const addTitleAndCaption = (drawBody) => (context, panel, width, selections) => {
  const titleRuns = makeRuns(resolveText(panel.title, selections), "bold");
  const titleHeight = drawTextBlock(context, titleRuns, TITLE_STYLE, 0, 0, width);
  const bodyTop = titleHeight && titleHeight + 5;
  context.translate(0, bodyTop);
  const bodyHeight = drawBody(context, panel, width, selections);
  const caption = resolveText(panel.caption, selections);
  const runs = makeRuns(caption, panel.is_code ? "code" : "regular");
  const style = panel.is_code ? CODE_STYLE : CAPTION_STYLE;
  const captionHeight = drawTextBlock(context, runs, style, 0, bodyHeight + 6, width);
  return bodyTop + bodyHeight + (captionHeight && captionHeight + 6);
};

/** @type {Record<string, PanelPainter>} */
const PAINTERS_BY_KIND = {
  ...Object.fromEntries(
    Object.keys(CANVAS_RENDERERS).map((kind) => [kind, addTitleAndCaption(drawCanvasBody)]),
  ),
  Gallery: addTitleAndCaption(drawGallery),
  Headline: drawHeadline,
  Paragraph: drawParagraph,
  Table: addTitleAndCaption(drawTable),
};

export const listPanelKinds = () => [...Object.keys(PAINTERS_BY_KIND), ...OMITTED_KINDS];

/** Draw the panels of `figure` below `top`, and return the y of their bottom edge.
 * @param {SvgContext} context @param {Figure} figure @param {number} top */
function drawGrid(context, figure, top) {
  const columnStride = (CONTENT_WIDTH_PX + COLUMN_GAP_PX) / COLUMN_COUNT;
  let [rowTop, bottom, columnIndex] = [top, top, COLUMN_COUNT];
  for (const gridItem of figure.panels) {
    if (OMITTED_KINDS.includes(gridItem.kind)) continue;
    if (columnIndex + gridItem.column_span > COLUMN_COUNT) {
      [rowTop, columnIndex] = [bottom + ROW_GAP_PX, 0];
    }
    const x = Math.round(MARGIN_PX + columnIndex * columnStride);
    const width = Math.floor(gridItem.column_span * columnStride - COLUMN_GAP_PX);
    let y = rowTop;
    for (const panel of "panels" in gridItem ? gridItem.panels : [gridItem]) {
      context.save();
      context.translate(x, y);
      y += Math.ceil(PAINTERS_BY_KIND[panel.kind](context, panel, width, figure.selections));
      context.restore();
      bottom = Math.max(bottom, y);
      y += STACK_GAP_PX;
    }
    columnIndex += gridItem.column_span;
  }
  return bottom;
}

/** @param {Figure} figure @param {string} heading
 * @param {number} pixelRatio resolution of embedded images */
export function buildFigureSvg(figure, heading, pixelRatio) {
  const context = new SvgContext(THEME, pixelRatio);
  let y = MARGIN_PX;
  const [headingRuns, conditionRuns] = [makeRuns(heading, "bold"), makeRuns(figure.conditions)];
  y += drawTextBlock(context, headingRuns, HEADING_STYLE, MARGIN_PX, y, CONTENT_WIDTH_PX);
  y += drawTextBlock(context, conditionRuns, CAPTION_STYLE, MARGIN_PX, y, CONTENT_WIDTH_PX);
  const size = { width: WIDTH_PX, height: drawGrid(context, figure, y) + MARGIN_PX };
  const attributes = {
    xmlns: "http://www.w3.org/2000/svg",
    "xmlns:xlink": "http://www.w3.org/1999/xlink",
    ...size,
    viewBox: `0 0 ${size.width} ${size.height}`,
    "font-family": FONT_FAMILY,
    "text-rendering": "geometricPrecision", // hinting would change the measured widths
  };
  const children = [
    formatElement("title", {}, escapeXml(sanitizeText(heading))),
    formatElement("rect", { ...size, fill: THEME.backgroundColor }),
    context.getMarkup(),
  ];
  return formatElement("svg", attributes, `\n${children.join("\n")}\n`);
}
