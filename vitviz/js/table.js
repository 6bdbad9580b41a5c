// A panel body with a table whose rows can be hovered and selected.

/** @import { PanelBody, Table } from "./types.js" */
/** @import { FigureView } from "./figure_view.js" */

import { createElement } from "./dom.js";
import { clamp } from "./geometry.js";

/** @type {Record<string, number>} */
const ROW_DELTAS_BY_KEY = { ArrowDown: 1, ArrowUp: -1, Enter: 0 };

/** @param {FigureView} view @returns {PanelBody<Table>} */
export function createTableBody(view) {
  const tableHead = createElement("thead");
  const tableBody = createElement("tbody");
  const table = createElement("table", {}, tableHead, tableBody);
  const node = createElement("div", { className: "scroll", tabIndex: 0 }, table);
  let selection = "";
  /** @type {number[]} */
  let selectionIndices = [];
  let renderedContentKey = "";

  const getSelectedRowIndex = () => selectionIndices.indexOf(view.selections[selection]);
  /** @param {number} rowIndex */
  const hoverRow = (rowIndex) =>
    selection && view.setHover({ [selection]: selectionIndices[rowIndex] });
  /** @param {number} rowIndex */
  const pinRow = (rowIndex) =>
    selection && view.pinSelections({ [selection]: selectionIndices[rowIndex] });

  node.onpointerleave = node.onblur = () => view.clearHover();
  node.onkeydown = (event) => {
    const rowDelta = ROW_DELTAS_BY_KEY[event.key];
    if (rowDelta === undefined || !selection) return;
    event.preventDefault();
    const rowIndex = clamp(getSelectedRowIndex() + rowDelta, 0, tableBody.rows.length - 1);
    if (rowDelta) hoverRow(rowIndex);
    else pinRow(rowIndex);
    tableBody.rows[rowIndex].scrollIntoView({ block: "nearest" });
  };

  /** @param {Table} panel */
  function renderRows({ header, rows, numeric_columns, desktop_columns }) {
    /** @param {"th" | "td"} tagName @param {string[]} cellTexts */
    const createCells = (tagName, cellTexts) =>
      cellTexts.map((cellText, columnIndex) => {
        const cell = createElement(tagName, {}, cellText);
        cell.classList.toggle("numeric", numeric_columns.includes(columnIndex));
        cell.classList.toggle("desktop-only", desktop_columns.includes(columnIndex));
        return cell;
      });
    /** @param {string[]} cellTexts @param {number} rowIndex */
    const createRow = (cellTexts, rowIndex) => {
      const eventHandlers = {
        onpointermove: () => hoverRow(rowIndex),
        onclick: () => pinRow(rowIndex),
      };
      return createElement("tr", eventHandlers, ...createCells("td", cellTexts));
    };
    tableHead.replaceChildren(createElement("tr", {}, ...createCells("th", header)));
    tableBody.replaceChildren(...rows.map(createRow));
  }

  return {
    node,
    updateLayout(panel) {
      const { scrollTop } = node;
      const contentKey = JSON.stringify([panel.header, panel.rows]);
      if (contentKey !== renderedContentKey) renderRows(panel);
      renderedContentKey = contentKey;
      selection = panel.selection ?? "";
      selectionIndices = panel.selection_indices ?? [...panel.rows.keys()];
      node.classList.toggle("selectable", Boolean(selection));
      // Scroll only as far as needed to keep the selected row visible.
      const rowTop = tableBody.rows[getSelectedRowIndex()]?.offsetTop ?? scrollTop + 30;
      node.scrollTop = clamp(scrollTop, rowTop + 60 - node.clientHeight, rowTop - 30);
    },
    refreshContent() {
      for (const row of tableBody.rows) {
        row.classList.toggle("selected", row.sectionRowIndex === getSelectedRowIndex());
      }
    },
  };
}
