// Delivery of a script run's messages to Streamlit's front end in batches. React renders every
// element's wrapper once per delivery, and a run otherwise arrives in three to seven deliveries.

import { findConnectionHandlers } from "./streamlit.js";

const IDLE_TIMEOUT_MS = 15; // ends a burst that the server sends before it waits for a job
const MAX_DELAY_MS = 250;

export function initMessageBatching() {
  const handlers = findConnectionHandlers();
  const { onMessage, onConnectionStateChange } = handlers;
  /** @type {Parameters<typeof onMessage>[]} */
  const pendingCalls = [];
  let timerId = 0;
  let deadline = 0;

  const flushMessages = () => {
    clearTimeout(timerId);
    for (const call of pendingCalls.splice(0)) onMessage(...call);
  };
  handlers.onMessage = (...call) => {
    if (!pendingCalls.length) deadline = performance.now() + MAX_DELAY_MS;
    pendingCalls.push(call);
    const isRunEnd = call[0].sessionStatusChanged?.scriptIsRunning === false;
    if (isRunEnd || performance.now() > deadline) return flushMessages();
    clearTimeout(timerId);
    timerId = setTimeout(flushMessages, IDLE_TIMEOUT_MS);
  };
  handlers.onConnectionStateChange = (...call) => {
    flushMessages();
    onConnectionStateChange(...call);
  };
}
