// The API client and the pieces that views are built from. Text only ever becomes text nodes.

/** A call was refused for want of the token. */
export class SignedOut extends Error {}

/**
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function api(path, body, method = body ? "POST" : "GET") {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(`api/${path}`, { method, headers, body: body && JSON.stringify(body) }).catch(() => {
    throw new Error("bloomgate is not answering.");
  });
  if (response.status === 401) throw new SignedOut("The token was not accepted.");
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/**
 * `h("p.faint", {}, "text")`. Children that are false, null or empty are left out.
 * @param {string} selector
 * @param {object} [properties]
 * @param {...any} children
 * @returns {any}
 */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag || "div"), properties);
  element.classList.add(...classes);
  element.append(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

/** @type {(title: string, ...children: any[]) => HTMLElement} */
export const card = (title, ...children) => h("section.card", {}, title && h("h2", {}, title), ...children);

/** @type {(text: string) => HTMLElement} */
export const faint = (text) => h("p.faint", {}, text);

/** @type {(label: string, properties?: object) => HTMLInputElement} */
export const field = (label, properties) =>
  h("input", { ariaLabel: label, placeholder: label, autocapitalize: "off", spellcheck: false, ...properties });

/**
 * A heading that starts with "=" makes a narrow column, and one with "+" also names its cells on a phone.
 * @param {string[]} headings
 * @param {any[][]} rows
 */
export function table(headings, rows) {
  const cell = (/** @type {any} */ content, /** @type {number} */ column) => {
    const element = h(/^[=+]/.test(headings[column]) ? "td.tight" : "td", {}, content);
    if (headings[column].startsWith("+")) element.dataset.label = headings[column].slice(1);
    return element;
  };
  const head = h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text.replace(/^[=+]/, ""))));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map((row) => h("tr", {}, row.map(cell)))));
}

let toastTimer = 0;

/** @param {...any} content */
export function toast(...content) {
  const place = /** @type {HTMLElement} */ (document.getElementById("toast"));
  place.replaceChildren(h(".card.row", {}, h("span.grow", {}, content[0]), content.slice(1)));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => place.replaceChildren(), 15000);
}

/**
 * Runs an action, shows its failure, and asks the page to bring itself up to date.
 * @param {() => Promise<any>} action
 */
export async function attempt(action) {
  await action().catch((error) => toast(h("span.error", {}, error.message)));
  dispatchEvent(new Event("changed"));
}

/** @type {(label: string, action: () => Promise<any>, selector?: string) => HTMLButtonElement} */
export function button(label, action, selector = "button") {
  const element = h(selector, { type: "button" }, label);
  element.onclick = async () => {
    element.disabled = true;
    await attempt(action);
    element.disabled = false;
  };
  return element;
}

/** @type {(action: () => Promise<any>, ...children: any[]) => HTMLFormElement} */
export function form(action, ...children) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    attempt(action);
  };
  return h("form.row", { onsubmit }, ...children);
}

/**
 * Adds or removes an own rule, and offers to put both files back as they were.
 * @param {string} action
 * @param {string} text
 */
export async function changeRule(action, text, method = "POST") {
  const before = await api("rules");
  const { rule, caveat } = await api("rules", { action, rule: text }, method);
  const after = await api("rules");
  const undo = async () => {
    for (const [from, to, method] of [[after, before, "DELETE"], [before, after, "POST"]]) {
      for (const action of ["allow", "block"]) {
        for (const rule of from[action].filter((/** @type {string} */ rule) => !to[action].includes(rule))) {
          await api("rules", { action, rule }, method);
        }
      }
    }
    toast("Undone.");
  };
  const done = method === "DELETE" ? "Removed" : action === "allow" ? "Allowed" : "Blocked";
  toast([`${done} `, h("code", {}, rule), caveat && `, but ${caveat}.`], button("Undo", undo));
}

/**
 * The buttons that reverse a verdict on a URL, or on a tunnel's `host:port`.
 * @param {string} url
 * @param {boolean} isBlocked
 */
export function reversals(url, isBlocked) {
  const [, host, port, path] = url.match(/^(?:\w+:\/\/)?(\[.*?\]|[^:/]+)(:\d+)?(\/.+)?/) ?? [];
  const [action, verb] = isBlocked ? ["allow", "Allow"] : ["block", "Block"];
  return h(".row", {},
    host && button(`${verb} host`, () => changeRule(action, `=${host}`)),
    path && button(`${verb} URL`, () => changeRule(action, `${host}${port ?? ""}${path}`)));
}

/** @type {(url: string, more?: Record<string, string>) => string} */
export const whyLink = (url, more) => `#${new URLSearchParams({ why: url, ...more })}`;

/** @type {(number: number) => string} */
export const count = (number) => number.toLocaleString("en");

/** @type {(amount: number, units: [number, string][]) => string} */
function scaled(amount, units) {
  const [size, name] = units.find(([size]) => amount >= size) ?? units[units.length - 1];
  return `${Number((amount / size).toFixed(amount < 10 * size ? 1 : 0))} ${name}`;
}

/** @type {(seconds: number) => string} */
export const duration = (seconds) => scaled(seconds, [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]]);

/** @type {(bytes: number) => string} */
export const size = (bytes) => scaled(bytes, [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]]);
