// Export of a panel as a PNG with its title, model, settings and caption. The hint is omitted.

/** @import { Figure, Panel, Renderer } from "./types.js" */
/** @import { FigureView } from "./figure_view.js" */

import { createElement, downloadBlob, getContext2d } from "./dom.js";
import { addLabel, fillBox, resetCanvas } from "./drawing.js";
import { rasterizeLabels } from "./labels.js";
import { resolveText } from "./selections.js";
import { wrapText } from "./text_wrapping.js";

const MIN_EXPORT_WIDTH_PX = 1400;
const MARGIN_PX = 12;
const LINE_HEIGHT_PX = 17;
const MAX_FILE_STEM_LENGTH = 120;
const TITLE_STYLE = { isBold: true, fontSize: 15, opacity: 1 };

/** Split `text` into non-empty lines of at most `maxWidth` pixels.
 * @param {string} text @param {string} font @param {number} maxWidth */
function splitLines(text, font, maxWidth) {
  const context = getContext2d(createElement("canvas"));
  context.font = font;
  const lines = wrapText(text, maxWidth, (segment) => context.measureText(segment).width);
  return lines.map((line) => line.text).filter(Boolean);
}

/** Return the title of `panel` or, if it is empty, of the first panel in the same stack.
 * @param {Panel} panel @param {Figure} figure */
function getTitle(panel, figure) {
  const stacks = figure.panels.flatMap((gridItem) =>
    "panels" in gridItem ? [gridItem.panels] : [],
  );
  return panel.title || stacks.find((stack) => stack.includes(panel))?.[0].title || "";
}

/** @param {string} description */
function makeFileStem(description) {
  const words = description
    .toLowerCase()
    .replaceAll("×", "x")
    .match(/[\p{L}\p{N}]+/gu);
  return words?.join("-").slice(0, MAX_FILE_STEM_LENGTH) ?? "figure";
}

/** @param {Panel} panel @param {Renderer} renderer @param {FigureView} view
 * @param {number} panelWidth in CSS pixels */
export function exportPng(panel, renderer, view, panelWidth) {
  const { figure, theme, selections } = view;
  const title = resolveText(getTitle(panel, figure), selections);
  const subject = resolveText(figure.subject, selections);
  const subjectWithoutTitle = title ? subject.replace(`, ${title.toLowerCase()}`, "") : subject;
  const subtitle = [figure.model, subjectWithoutTitle].filter(Boolean).join(", ");
  const bodyFont = `12px ${theme.fontFamily}`;
  const titleLines = splitLines(title, `600 15px ${theme.fontFamily}`, panelWidth);
  const subtitleLines = splitLines(`${subtitle}\n${figure.conditions}`, bodyFont, panelWidth);
  const headerLines = [...titleLines, ...subtitleLines];
  const captionLines = splitLines(resolveText(panel.caption, selections), bodyFont, panelWidth);
  const layout = renderer.computeLayout(panel, panelWidth);
  const headerHeight = MARGIN_PX + LINE_HEIGHT_PX * headerLines.length + 4;
  const width = panelWidth + 2 * MARGIN_PX;
  const height =
    headerHeight + layout.canvasHeight + LINE_HEIGHT_PX * captionLines.length + MARGIN_PX + 4;

  const pixelRatio = Math.max(2, MIN_EXPORT_WIDTH_PX / panelWidth);
  const context = resetCanvas(createElement("canvas"), width, height, pixelRatio, theme);
  fillBox(context, { x: 0, y: 0, width: width + 1, height: height + 1 }, theme.backgroundColor);
  context.translate(MARGIN_PX, headerHeight);
  headerLines.forEach((line, lineIndex) => {
    const labelStyle = lineIndex < titleLines.length ? TITLE_STYLE : {};
    addLabel(context, line, 0, LINE_HEIGHT_PX * (lineIndex - headerLines.length) + 3, labelStyle);
  });
  captionLines.forEach((line, lineIndex) => {
    addLabel(context, line, 0, layout.canvasHeight + 13 + LINE_HEIGHT_PX * lineIndex);
  });
  renderer.drawBase(context, panel, layout, view);
  renderer.drawOverlay?.(context, panel, layout, view);
  rasterizeLabels(context);

  const fileStem = makeFileStem(`${subtitle} ${title || panel.alt}`);
  context.canvas.toBlob((blob) => blob && downloadBlob(blob, `${fileStem}.png`));
}
