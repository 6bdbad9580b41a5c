// Chosen or dropped files, grouped into the batches that the server reads as one dataset.

import { unzipRaw } from "unzipit";

/** @typedef {{size: number, arrayBuffer(): Promise<ArrayBuffer>}} FileSource */
/** @typedef {{file: FileSource, path: string}} ListedFile */
/** @typedef {{id: string, className: string, files: ListedFile[]}} Batch */

const UNREADABLE_FILE = { size: 0, arrayBuffer: () => Promise.reject() };
const LABEL_TABLE_PATTERN = /\.[ct]sv$/i;
const TOP_LEVEL_ZIP_PATTERN = /^[^/]+\.zip$/i;
const HIDDEN_PATH_PATTERN = /(^|\/)(\.|(__macosx|thumbs\.db|desktop\.ini)(\/|$))/i;
const CP437_UPPER_HALF =
  "ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒáíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u00a0";

/** Return each file under `entry` with its relative path.
 * @param {FileSystemEntry} entry @returns {Promise<ListedFile[]>} */
async function listEntryFiles(entry) {
  if (entry.isFile) {
    const fileEntry = /** @type {FileSystemFileEntry} */ (entry);
    const file = await new Promise((resolve, reject) => fileEntry.file(resolve, reject));
    return [{ file, path: entry.fullPath.slice(1) }];
  }
  const directoryReader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const files = [];
  while (true) {
    /** @type {FileSystemEntry[]} */
    const entries = await new Promise((resolve, reject) =>
      directoryReader.readEntries(resolve, reject),
    );
    if (!entries.length) return files.flat();
    files.push(await listFiles(entries));
  }
}

/** Return each file under `entries` with its relative path. A read error yields `UNREADABLE_FILE`.
 * @param {FileSystemEntry[]} entries */
export async function listFiles(entries) {
  const listingPromises = entries.map((entry) =>
    listEntryFiles(entry).catch(() => [{ file: UNREADABLE_FILE, path: entry.fullPath.slice(1) }]),
  );
  return (await Promise.all(listingPromises)).flat();
}

/** Return one batch for each top-level zip file in `files`, and one for all other files.
 * @param {ListedFile[]} files @param {string} className @returns {Batch[]} */
export function createBatches(files, className) {
  const zipFiles = files.filter(({ path }) => TOP_LEVEL_ZIP_PATTERN.test(path));
  const otherFiles = files.filter(({ path }) => !TOP_LEVEL_ZIP_PATTERN.test(path));
  return [...zipFiles.map((zipFile) => [zipFile]), otherFiles]
    .filter((batchFiles) => batchFiles.length)
    .map((batchFiles) => ({ id: String(Math.random()), className, files: batchFiles }));
}

/** Return the files of `batch`. A zip file is read as the directory that it holds.
 * @param {Batch} batch @returns {Promise<ListedFile[]>} */
export async function listBatchFiles({ files }) {
  const [{ file, path: zipPath }] = files;
  if (!TOP_LEVEL_ZIP_PATTERN.test(zipPath)) return files;
  const { entries } = await unzipRaw(/** @type {File} */ (file)).catch(() => {
    throw new Error("The file is not a zip file, or is corrupt or truncated.");
  });
  const members = entries
    .map((entry) => ({ file: entry, path: decodeMemberName(entry.nameBytes) }))
    .filter(({ path }) => !path.endsWith("/"));
  if (!members.length) throw new Error("It holds no files.");
  const paths = members.map(({ path }) => path).filter((path) => !HIDDEN_PATH_PATTERN.test(path));
  const rootPrefix = `${paths[0]?.split("/")[0]}/`;
  if (paths.every((path) => path.startsWith(rootPrefix))) return members;
  const rootName = zipPath.replace(/^\.+|\.zip$/gi, "") || "zip";
  return members.map((member) => ({ ...member, path: `${rootName}/${member.path}` }));
}

/** macOS writes UTF-8 without the flag that says so, and Windows writes code page 437.
 * @param {Uint8Array} nameBytes */
function decodeMemberName(nameBytes) {
  let name = new TextDecoder().decode(nameBytes);
  if (name.includes("\ufffd")) {
    name = String.fromCharCode(...nameBytes).replace(/[\x80-\xff]/g, (character) =>
      CP437_UPPER_HALF.charAt(character.charCodeAt(0) - 128),
    );
  }
  return name.replaceAll("\\", "/").replace(/(?<=^|\/)\.?\//g, "");
}

/** Return a line of JSON with the paths and sizes of `files`, followed by the label tables.
 * @param {ListedFile[]} files @returns {FileSource} */
export function serializeListing(files) {
  const tables = files.filter(({ path }) => LABEL_TABLE_PATTERN.test(path));
  const listing = {
    files: files.map(({ path, file }) => [path, file.size]),
    tables: tables.map(({ path, file }) => [path, file.size]),
  };
  const listingLine = new Blob([JSON.stringify(listing), "\n"]);
  return {
    size: tables.reduce((size, { file }) => size + file.size, listingLine.size),
    async arrayBuffer() {
      const contents = await Promise.all(tables.map(({ file }) => file.arrayBuffer()));
      return new Blob([listingLine, ...contents]).arrayBuffer();
    },
  };
}
