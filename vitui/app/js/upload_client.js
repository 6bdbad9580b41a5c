// The tab's side of `upload_route.py`. It stores the manifest and the files, sends a new session
// the manifest, and sends a file again whenever the server asks for it.

/** @import { Component } from "./types.js" */

import { deserializePayload } from "../../../vitviz/js/deserialization.js";
import { isIdle } from "./streamlit.js";
import * as storage from "./tab_storage.js";

/** @typedef {[category: string, kind: string, name: string, value: string]} Entry */
/** @typedef {{ok: boolean, status: number, message: string, file_indices: number[], isSaved: boolean}} Reply */

const HTTP_CONFLICT = 409; // the session is gone
const MAX_CONCURRENT_RESTORES = 2;
const POLL_INTERVAL_MS = 1000;

/** @type {Map<string, Entry>} */
let manifest = new Map();
/** A session at version 0 lacks the manifest. @param {string} id */
const createSession = (id) => ({
  id,
  version: 0,
  editCount: 0,
  requestedEditCount: 0,
  isSyncing: false,
});
let session = createSession("");
let lastRun = { version: 0, edit_count: 0, is_manifest_required: false };
/** @type {Component | undefined} */
let syncComponent;
/** @type {Set<string>} */
const requestedKeys = new Set();
/** @type {Set<string>} */
const restoringKeys = new Set();
let pendingFileCount = 0;
/** The number of uploads in progress whose partial results a page should not show. */
export const rerunLock = { count: 0 };

const listFileKeys = () =>
  new Set([...manifest.values()].flatMap(([, kind, , value]) => (kind === "file" ? [value] : [])));

/** Return false if the manifest could not be saved. @param {[string, Entry | null][]} changes */
function applyChanges(changes) {
  const previousKeys = listFileKeys();
  for (const [entryId, entry] of changes) {
    manifest.delete(entryId);
    if (entry) manifest.set(entryId, entry);
  }
  const fileKeys = listFileKeys();
  storage.deleteFiles([...previousKeys].filter((fileKey) => !fileKeys.has(fileKey)));
  return storage.saveValue("manifest", [...manifest]);
}

/** Send one request, and store the changes and the file that the response holds.
 * @param {Record<string, unknown>} metadata @param {Uint8Array<ArrayBuffer>} content
 * @returns {Promise<Reply>} with status 0 after a network error */
async function postRequest(metadata, content = new Uint8Array()) {
  const requestSession = session;
  const { id, version } = session;
  const line = JSON.stringify({ size_bytes: content.length, ...metadata, session_id: id, version });
  const reply = { ok: false, status: 0, message: "", file_indices: [], isSaved: true };
  try {
    // Not a Blob, which Chromium may write to disk.
    const lineBytes = new TextEncoder().encode(`${line}\n`);
    const body = new Uint8Array(lineBytes.length + content.length);
    body.set(lineBytes);
    body.set(content, lineBytes.length);
    const response = await fetch("_vit/upload", { method: "POST", body });
    const bytes = new Uint8Array(await response.arrayBuffer());
    const decoder = new TextDecoder();
    const ok = response.ok && bytes[0] === "{".charCodeAt(0); // a proxy may send a sign-in page
    if (!ok) return { ...reply, status: response.status, message: decoder.decode(bytes) };
    if (session !== requestSession) return { ...reply, status: HTTP_CONFLICT };
    const lineLength = bytes.indexOf(10) + 1;
    const result = JSON.parse(decoder.decode(bytes.subarray(0, lineLength)));
    session.editCount = Math.max(session.editCount, result.edit_count);
    if (result.version > session.version) {
      session.version = result.version;
      reply.isSaved = applyChanges(result.changes);
    }
    if (metadata.kind === "file" && metadata.category === "uploads") {
      requestRerun(); // the server computes while this tab encrypts its copy
      await new Promise((resolve) => setTimeout(resolve)); // Streamlit sends it in a later task
    }
    if (listFileKeys().has(result.file_key)) {
      const storedCopy = lineLength < bytes.length ? bytes.subarray(lineLength) : content;
      reply.isSaved = (await storage.saveFile(result.file_key, storedCopy)) && reply.isSaved;
    }
    return { ...reply, ok, status: response.status, file_indices: result.file_indices };
  } catch {
    return reply;
  }
}

/** Send the manifest if the session lacks it, and get the session's changes. */
function syncManifest() {
  const entries = session.version ? [] : [...manifest.values()];
  return postRequest({ kind: "sync" }, new TextEncoder().encode(JSON.stringify(entries)));
}

/** Send a listing or a new file.
 * @param {Record<string, unknown>} metadata @param {Uint8Array<ArrayBuffer>} [content] */
export async function postUpload(metadata, content) {
  pendingFileCount++;
  const syncReply = session.version ? null : await syncManifest();
  const reply = syncReply && !session.version ? syncReply : await postRequest(metadata, content);
  pendingFileCount--;
  return reply;
}

async function restoreFiles() {
  for (const fileKey of requestedKeys) {
    if (restoringKeys.size >= MAX_CONCURRENT_RESTORES) return;
    requestedKeys.delete(fileKey);
    restoringKeys.add(fileKey);
    const isInFlight = pendingFileCount > 0; // the response with this file may be on its way
    const content = await storage.loadFile(fileKey);
    if (content) await postRequest({ kind: "restore" }, content);
    else if (!isInFlight) await postRequest({ kind: "lost", name: fileKey });
    restoringKeys.delete(fileKey);
  }
}

/** Rerun the script if neither its last run nor a requested one has the current manifest. */
export function requestRerun() {
  if (session.editCount <= Math.max(lastRun.edit_count, session.requestedEditCount)) return;
  session.requestedEditCount = session.editCount;
  syncComponent?.setTriggerValue("rerun", true);
}

async function syncSession() {
  const currentSession = session;
  const hasEntries = manifest.size > 0 || lastRun.version > 0 || lastRun.is_manifest_required;
  const isBehind = session.version ? session.version < lastRun.version : hasEntries;
  if (!session.id || !isBehind || session.isSyncing) return;
  const isFirstSync = !session.version;
  currentSession.isSyncing = true;
  const { ok } = await syncManifest();
  currentSession.isSyncing = false;
  if (isFirstSync) requestRerun();
  if (ok) syncSession(); // a later run may have made more changes
}

/** Hide the page until a run has had the manifest, or it would show samples in place of uploads. */
function updateRestoringState() {
  const hasFiles = [...manifest.values()].some(
    ([category, kind]) => kind === "file" && category !== "uploads",
  );
  document.body.toggleAttribute("data-restoring", hasFiles && !lastRun.edit_count);
}

/** @param {Component} component */
export async function mountUploadSync(component) {
  syncComponent = component;
  const payload = await deserializePayload(component.data);
  if (payload.session_id !== session.id) session = createSession(payload.session_id);
  lastRun = payload;
  updateRestoringState();
  syncSession();
}

export function initUploadClient() {
  storage.initTabStorage();
  manifest = new Map(storage.loadValue("manifest"));
  updateRestoringState();
  addEventListener("vit-request", (event) => {
    requestedKeys.clear();
    for (const fileKey of /** @type {CustomEvent} */ (event).detail) {
      if (!restoringKeys.has(fileKey)) requestedKeys.add(fileKey);
    }
    for (let index = 0; index < MAX_CONCURRENT_RESTORES; index++) restoreFiles();
  });
  addEventListener("click", ({ target }) => {
    const button = target instanceof Element ? target.closest("button") : null;
    const className = button?.closest('[class*="st-key-remove-uploads-"]')?.className;
    const category = className?.match(/remove-uploads-(\w+)/)?.[1];
    if (category) dispatchEvent(new CustomEvent("vit-remove", { detail: category }));
    const entries = [...manifest].filter(([, [entryCategory]]) => entryCategory === category);
    if (entries.length) applyChanges(entries.map(([entryId]) => [entryId, null]));
  });
  setInterval(() => {
    syncSession(); // repeats a request that has failed
    if (!isIdle() || rerunLock.count) return;
    session.requestedEditCount = 0; // the request may have been lost
    requestRerun();
  }, POLL_INTERVAL_MS);
}
