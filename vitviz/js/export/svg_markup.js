// Serialization of SVG elements and attributes.

/** @typedef {Record<string, string | number | undefined>} Attributes */

/** @param {number} value */
export const roundNumber = (value) => Math.round(value * 1000) / 1000;

/** @param {string} text */
export const escapeXml = (text) =>
  text.replace(/[&<>"]/g, (character) => `&#${character.charCodeAt(0)};`);

/** Return an opening tag, without the attributes that are undefined.
 * @param {string} tagName @param {Attributes} attributes */
export function formatStartTag(tagName, attributes) {
  const attributeTexts = Object.entries(attributes).map(([name, value]) => {
    if (value === undefined) return "";
    return ` ${name}="${typeof value === "number" ? roundNumber(value) : escapeXml(value)}"`;
  });
  return `<${tagName}${attributeTexts.join("")}>`;
}

/** @param {string} tagName @param {Attributes} attributes @param {string} content markup */
export const formatElement = (tagName, attributes, content = "") =>
  `${formatStartTag(tagName, attributes)}${content}</${tagName}>`;

/** Split a CSS color into a color and an opacity, because SVG 1.1 has no #rrggbbaa.
 * @param {string} color @returns {[string, number]} */
export function splitAlpha(color) {
  const fullColor = /^#\w{4}$/.test(color) ? color.replace(/\w/g, "$&$&") : color;
  if (!/^#\w{8}$/.test(fullColor)) return [color, 1];
  return [fullColor.slice(0, 7), parseInt(fullColor.slice(7), 16) / 255];
}
