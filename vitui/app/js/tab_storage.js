// Storage that outlasts a reload and is unreadable once the tab has closed. Files are encrypted in
// IndexedDB, and their key is in sessionStorage. A page served over plain HTTP has no Web Crypto.

import { xchacha20, xchacha20poly1305 } from "@noble/ciphers/chacha.js";
import { bytesToHex, hexToBytes, managedNonce, randomBytes } from "@noble/ciphers/utils.js";
import * as database from "idb-keyval";

const PREFIX = "vit-explorer ";
const DATABASE_PREFIX = `${PREFIX}tab `;
const CLOCK_TOLERANCE_MS = 500;
const OTHER_SITE_TTL_MS = 15 * 60 * 1000;
const UNUSED_DATABASE_TTL_MS = 7 * 24 * 60 * 60 * 1000;

/** Files that are not in IndexedDB: their write is pending or has failed.
 * @type {Map<string, Uint8Array<ArrayBuffer>>} */
const unsavedFiles = new Map();
let tab = { databaseName: DATABASE_PREFIX + bytesToHex(randomBytes(8)), key: "" };
/** @type {database.UseStore} */
let store;

/** @param {string} name @returns {any} */
export function loadValue(name) {
  try {
    return JSON.parse(sessionStorage.getItem(PREFIX + name) ?? "null");
  } catch {
    return null; // the user has blocked storage
  }
}

/** Return false if storage is full or blocked. @param {string} name @param {unknown} value */
export function saveValue(name, value) {
  try {
    sessionStorage.setItem(PREFIX + name, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

const createCipher = () => managedNonce(xchacha20poly1305)(hexToBytes(tab.key));

/** Return a keyed hash of `fileKey`, which would identify a known file. @param {string} fileKey */
const getRecordKey = (fileKey) =>
  bytesToHex(xchacha20(hexToBytes(tab.key), hexToBytes(fileKey).slice(0, 24), new Uint8Array(16)));

/** Return false if storage is full or blocked. The file then lasts until the page unloads.
 * @param {string} fileKey @param {Uint8Array<ArrayBuffer>} bytes */
export async function saveFile(fileKey, bytes) {
  unsavedFiles.set(fileKey, bytes);
  try {
    localStorage.setItem(tab.databaseName, String(Date.now()));
    await database.set(getRecordKey(fileKey), createCipher().encrypt(bytes), store);
    unsavedFiles.delete(fileKey);
    return true;
  } catch {
    return false;
  }
}

/** Return the file, or undefined if the browser has deleted it.
 * @param {string} fileKey @returns {Promise<Uint8Array<ArrayBuffer> | undefined>} */
export async function loadFile(fileKey) {
  try {
    const bytes =
      unsavedFiles.get(fileKey) ??
      createCipher().decrypt(
        /** @type {Uint8Array} */ (await database.get(getRecordKey(fileKey), store)),
      );
    return /** @type {Uint8Array<ArrayBuffer>} */ (bytes);
  } catch {
    return undefined;
  }
}

/** @param {string[]} fileKeys */
export async function deleteFiles(fileKeys) {
  for (const fileKey of fileKeys) unsavedFiles.delete(fileKey);
  if (fileKeys.length) await database.delMany(fileKeys.map(getRecordKey), store);
}

/** Mark this tab's files as used, and delete those of closed tabs, which only take space. */
function deleteUnusedDatabases() {
  if (tab.databaseName in localStorage) localStorage.setItem(tab.databaseName, String(Date.now()));
  for (const [name, lastUseTime] of Object.entries(localStorage)) {
    if (name.startsWith(DATABASE_PREFIX) && Date.now() - lastUseTime > UNUSED_DATABASE_TTL_MS) {
      indexedDB.deleteDatabase(name);
      localStorage.removeItem(name);
    }
  }
}

/** A browser restores sessionStorage when it reopens a closed tab, so the values must expire. A
 * reload starts before the old page is hidden, and a reopened tab starts after. */
function discardExpiredValues() {
  const outerWindow = frameElement ? parent : window; // Community Cloud has a same-origin frame
  const navigationStartTime = Date.now() - outerWindow.performance.now();
  // A page that a quit or a crash has ended sets no expiry. Nor does one unloaded to save memory.
  const [{ type }] = /** @type {any[]} */ (outerWindow.performance.getEntriesByType("navigation"));
  const isRestored = type === "back_forward" && !Reflect.get(outerWindow.document, "wasDiscarded");
  if (navigationStartTime > (loadValue("expiry") ?? (isRestored ? 0 : Infinity))) {
    for (const name of Object.keys(sessionStorage)) {
      if (name.startsWith(PREFIX)) sessionStorage.removeItem(name);
    }
  }
  let ttlMs = CLOCK_TOLERANCE_MS;
  const cancelExpiry = () => {
    ttlMs = CLOCK_TOLERANCE_MS;
    saveValue("expiry", null);
  };
  cancelExpiry();
  addEventListener("pageshow", cancelExpiry);
  addEventListener("pagehide", () => saveValue("expiry", Date.now() + ttlMs));
  // This fires before a navigation, which Back may undo, and not when the tab closes.
  outerWindow.addEventListener("pageswap", () => {
    ttlMs = OTHER_SITE_TTL_MS;
  });
}

export function initTabStorage() {
  discardExpiredValues();
  tab = loadValue("tab") ?? { ...tab, key: bytesToHex(randomBytes(32)) };
  store = database.createStore(tab.databaseName, "files");
  if (!saveValue("tab", tab)) return;
  deleteUnusedDatabases();
  setInterval(deleteUnusedDatabases, UNUSED_DATABASE_TTL_MS / 100);
}
