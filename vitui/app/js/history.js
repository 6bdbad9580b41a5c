// The browser's history: one entry per page visit, whose URL follows the server's settings.
// Streamlit pushes an entry per query change, and may write a page's query over the previous page's.

/** @import { Acknowledgment } from "./types.js" */

const pushState = history.pushState.bind(history);
const replaceState = history.replaceState.bind(history);

let pendingRequestNumber = 0; // nonzero from Back or Forward until the server has followed
let storeId = "";

/** Disable Streamlit's writes, and report Back and Forward. @param {(request: object) => void} sendRequest */
export function initHistory(sendRequest) {
  history.pushState = history.replaceState = () => {};
  addEventListener("popstate", () => {
    pendingRequestNumber = Date.now();
    const id = history.state?.id ?? String(pendingRequestNumber);
    sendRequest({ number: pendingRequestNumber, id, query: location.search.slice(1) });
  });
}

/** Repeat a Back or Forward that a disconnect may have dropped. */
export function resendHistoryRequest() {
  if (pendingRequestNumber) dispatchEvent(new PopStateEvent("popstate"));
}

/** Write the server's entry to the history. @param {Acknowledgment} acknowledgment */
export function writeHistory({ entry, store_id }) {
  const isNewSession = store_id !== storeId;
  storeId = store_id;
  if (entry.request_number < pendingRequestNumber && !isNewSession) return; // a late reply
  pendingRequestNumber = 0;
  const url = buildUrl(`./${entry.path}`, entry.query);
  const currentId = history.state?.id;
  if (isNewSession || currentId === entry.id || url.pathname === location.pathname) {
    if (currentId !== entry.id || url.href !== location.href)
      replaceState({ id: entry.id }, "", url);
    return;
  }
  if (currentId === entry.previous_id) {
    replaceState(history.state, "", buildUrl(location.pathname, entry.previous_query));
  }
  pushState({ id: entry.id }, "", url);
}

/** Return a URL that keeps Streamlit's `embed` parameters. @param {string} path @param {string} query */
function buildUrl(path, query) {
  const embedParams = location.search.match(/(?<=[?&])embed(_options)?=[^&]*/g) ?? [];
  const search = [query, ...embedParams].filter(Boolean).join("&");
  return Object.assign(new URL(path, location.href), { search });
}
