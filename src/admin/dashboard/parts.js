// The API client and the pieces that views are built from. Text only ever becomes text nodes.

/** A call was refused for want of the token. */
export class SignedOut extends Error {}

/** A call would do something doubtful. The same call with `confirm` goes ahead. */
class NeedsConfirmation extends Error {}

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
  if (answer.needs_confirmation) throw new NeedsConfirmation(answer.error);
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
 * Runs an action. If the proxy has a doubt, shows it with a button that goes ahead.
 * @param {string} label
 * @param {(confirm: boolean) => Promise<any>} action
 */
export async function askIfDoubtful(label, action) {
  try {
    await action(false);
  } catch (error) {
    if (!(error instanceof NeedsConfirmation)) throw error;
    toast(error.message, button(label, () => action(true)));
  }
}

/**
 * @typedef {object} OwnRule
 * @property {string} action
 * @property {string} rule
 * @property {string?} [group]
 * @property {string?} [until]
 * @property {string?} [caveat]
 */

/** @type {(own: OwnRule) => string} */
const identity = ({ action, rule, group }) => JSON.stringify([action, rule, group ?? null]);

/** @type {(rules: OwnRule[], own: OwnRule) => boolean} */
const includes = (rules, own) => rules.some((other) => identity(other) === identity(own) && (other.until ?? null) === (own.until ?? null));

/**
 * Every own rule, once. The API gives a rule for everyone twice if it has an expiry or a caveat.
 * @returns {Promise<OwnRule[]>}
 */
export async function ownRules() {
  const answer = await api("rules");
  const plain = ["allow", "block"].flatMap((action) => answer[action].map((/** @type {string} */ rule) => ({ action, rule })));
  const all = [...plain, ...(answer.details ?? [])];
  return [...new Map(all.map((own) => [identity(own), own])).values()];
}

/**
 * Puts a rule back for the same clients, and for no longer than it had left.
 * @param {OwnRule} own
 */
async function restore({ action, rule, group, until }) {
  if (!until) return api("rules", { action, rule, group, confirm: true });
  // By the proxy's clock, which it gives in whole seconds, rounded down.
  const { now } = await api("overview");
  const secondsLeft = Math.floor(Date.parse(until) / 1000) - (now + 1);
  if (secondsLeft > 0) await api("rules", { action, rule, group, for: `${secondsLeft}s`, confirm: true });
}

/** @type {(before: OwnRule[], after: OwnRule[]) => Promise<void>} */
async function undo(before, after) {
  const current = await ownRules();
  const added = current.filter((own) => includes(after, own) && !includes(before, own));
  const removed = before.filter((own) => !includes(after, own));
  for (const { action, rule, group } of added) await api("rules", { action, rule, group }, "DELETE");
  for (const own of removed.filter((own) => !own.until)) await restore(own);

  // Adding a lasting rule drops a passing one that contradicts it, so those come last.
  const remaining = await ownRules();
  const dropped = current.filter((own) => !includes(remaining, own) && !includes(added, own));
  for (const own of [...removed, ...dropped].filter((own) => own.until)) await restore(own);
  toast("Undone.");
}

/** @type {(own: OwnRule) => string} */
export function limits({ group, until }) {
  const audience = group ? ` for group ${group}` : "";
  const expiry = until ? ` until ${new Date(until).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}` : "";
  return audience + expiry;
}

/**
 * Adds or removes an own rule, and offers to put both files back as they were.
 * @param {"POST" | "DELETE"} method
 * @param {OwnRule & {confirm?: boolean}} change
 */
export async function changeRule(method, { action, rule, group, confirm }) {
  const before = await ownRules();
  const changed = await api("rules", { action, rule, group, confirm }, method);
  const after = await ownRules();
  const isAdded = method === "POST";
  const done = !isAdded ? "Removed" : action === "allow" ? "Allowed" : "Blocked";
  toast([
    `${done} `, h("code", {}, changed.rule), `${limits(changed)}.`,
    isAdded && ` It matches ${changed.matches}.`,
    changed.caveat && h(".caveat", {}, `But ${changed.caveat}.`),
  ], button("Undo", () => undo(before, after)));
}

/**
 * The buttons that reverse a verdict on a URL, or on a tunnel's `host:port`.
 * @param {string} url
 * @param {boolean} isBlocked
 * @param {{name: string, is_closed: boolean}} [clientGroup]
 */
export function reversals(url, isBlocked, clientGroup) {
  const [, host, path] = url.match(/^(?:\w+:\/\/)?(\[.*?\]|[^:/]+)(?::\d+)?(\/.+)?/) ?? [];
  const [action, verb] = isBlocked ? ["allow", "Allow"] : ["block", "Block"];
  // Only a rule that names a closed group opens it.
  const group = isBlocked && clientGroup?.is_closed ? clientGroup.name : null;
  const offer = (/** @type {string} */ what, /** @type {string} */ rule) => {
    const label = group ? `${verb} ${what} for ${group}` : `${verb} ${what}`;
    return button(label, () => askIfDoubtful("Add anyway", (confirm) => changeRule("POST", { action, rule, group, confirm })));
  };
  // A URL with its scheme is taken literally, apart from a star at its end.
  return h(".row", {}, host && offer("host", `=${host}`), path && offer("URL", url.replace(/\*$/, "%2A")));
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
