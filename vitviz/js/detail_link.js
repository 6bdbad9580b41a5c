// The "More" button, which opens a page of the app on the figure's selections.

/** @import { FigureView } from "./figure_view.js" */

import { createElement } from "./dom.js";

/** Return a button that dispatches `vit-open` for `pageTitle`, or "" if that is empty.
 * @param {string} pageTitle @param {FigureView} view */
export function createDetailLink(pageTitle, view) {
  if (!pageTitle) return "";
  const onclick = () => {
    // Selections from the URL or from defaults have had no edit, so no other page has them yet.
    view.clearHover();
    view.addEdits(view.selections);
    // Streamlit sends the edits in a later task, and the navigation must follow them.
    setTimeout(() => dispatchEvent(new CustomEvent("vit-open", { detail: pageTitle })));
  };
  const ariaLabel = `Open ${pageTitle}`;
  const properties = { className: "detail-link", onclick, title: ariaLabel, ariaLabel };
  return createElement("button", properties, "More →");
}
