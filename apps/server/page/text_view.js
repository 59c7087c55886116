// Shows a reply's text: a span for each token, shaded by its probability, with reasoning and calls in boxes.
import { element, setChildren, setText } from "./dom.js";
import { closeInspector, inspect, isInspecting } from "./inspector.js";
import { stretchesOf } from "./parts.js";
import { counted } from "./words.js";

/**
 * @typedef {import("./reply.js").Reply} Reply
 * @typedef {import("./reply.js").Token} Token
 * @typedef {import("./reply.js").Part} Part
 * @typedef {{part: Part, root: HTMLElement, title: HTMLElement, body: HTMLElement}} Section
 */

/**
 * @param {Part} part
 * @returns {Section}
 */
function sectionOf(part) {
  const title = element("summary", "");
  const body = element("div", "prose");
  body.dir = "auto";
  if (part === "content") return { part, root: element("div", part, body), title, body };
  const root = element("details", part, title, body);
  root.open = true;
  return { part, root, title, body };
}

/**
 * The space before a word stays outside its span, so that the shading fits the word.
 * @param {Token} token
 */
function gapOf(token) {
  return /^ \S/.test(token.text) ? " " : "";
}

/** @param {Token} token */
function spanOf(token) {
  const span = element("span", "token", token.text.slice(gapOf(token).length));
  // A special token is named by the style sheet, so that copying the reply leaves it out.
  if (token.bytes.length === 0) span.dataset.special = token.token;
  if (token.logprob !== undefined)
    span.style.setProperty("--doubt", (1 - Math.exp(token.logprob)).toFixed(3));
  span.classList.toggle("drafted", token.drafted === true);
  span.classList.toggle("picked", token.picked === true);
  span.classList.toggle("marker", token.part === null && /^(<.+>|\[.+\])$/.test(token.text));
  span.classList.toggle("break", /^\s*\n\s*$/.test(token.text));
  return span;
}

export class TextView {
  root = element("div", "text");
  /** @type {Map<Token, {gap: Text, span: HTMLElement}>} */
  #shown = new Map();
  /** @type {Section[]} */
  #sections = [];
  #position = 0;

  /**
   * @param {Reply} reply
   * @param {(position: number, pick: import("./reply.js").Alternative) => void} branch
   * @param {number} parting The position at which it parts from a reply beside it, or -1.
   */
  constructor(reply, branch, parting) {
    this.reply = reply;
    this.branch = branch;
    this.parting = parting;
    this.#position = Math.max(parting, reply.inherited - 1, 0);
    this.root.tabIndex = 0;
    this.root.setAttribute("role", "group");
    this.root.ariaLabel = "Reply. The left and right arrows inspect its tokens.";
    this.root.addEventListener("click", (event) => this.#onClick(event));
    this.root.addEventListener("keydown", (event) => this.#onKey(event));
  }

  update() {
    const { tokens, content } = this.reply;
    for (let position = this.#shown.size; position < tokens.length; position++) {
      const token = tokens[position];
      const span = spanOf(token);
      span.classList.toggle("shared", position < Math.max(this.parting, this.reply.inherited - 1));
      span.classList.toggle("parting", position === this.parting);
      this.#shown.set(token, { gap: new Text(gapOf(token)), span });
    }
    // A character that never became whole is added to the last token at the end.
    const last = tokens.at(-1);
    if (last) setText(this.#nodesOf(last).span, last.text.slice(this.#nodesOf(last).gap.length));

    const stretches = stretchesOf(tokens, content);
    const sections = last
      ? stretches.map((stretch, i) => this.#showStretch(stretch, i))
      : this.#showMessage();
    setChildren(this.root, sections);
  }

  /** @param {Token} token */
  #nodesOf(token) {
    return /** @type {{gap: Text, span: HTMLElement}} */ (this.#shown.get(token));
  }

  /**
   * @param {Part} part
   * @param {number} index
   * @param {string} size
   */
  #section(part, index, size) {
    if (this.#sections[index]?.part !== part) this.#sections[index] = sectionOf(part);
    const names = this.reply.calls.map((call) => call.function.name).join(", ");
    const words = part === "call" ? ["Call", names] : ["Reasoning", size];
    setText(this.#sections[index].title, words.filter(Boolean).join(" · "));
    return this.#sections[index];
  }

  /**
   * @param {import("./parts.js").Stretch} stretch
   * @param {number} index
   */
  #showStretch({ part, tokens }, index) {
    const { root, body } = this.#section(part, index, counted(tokens.length, "token"));
    const nodes = tokens.flatMap((token) => Object.values(this.#nodesOf(token)));
    setChildren(body, nodes);
    return root;
  }

  /** Without tokens, there is only the message to show. */
  #showMessage() {
    const { reasoning, content, calls } = this.reply;
    /** @type {[Part, string][]} */
    const parts = [
      ["reasoning", reasoning],
      ["content", content],
      ["call", calls.map((call) => call.function.arguments).join("\n")],
    ];
    return parts.flatMap(([part, text], index) => {
      const { root, body } = this.#section(part, index, "");
      setText(body, text);
      return text ? [root] : [];
    });
  }

  /** @param {number} wanted */
  #inspect(wanted) {
    if (this.#shown.size === 0) return;
    const position = Math.max(0, Math.min(wanted, this.#shown.size - 1));
    const token = this.reply.tokens[position];
    const { span } = this.#nodesOf(token);
    span.closest("details")?.setAttribute("open", "");
    this.#position = position;
    inspect({
      token,
      position,
      span,
      owner: this.root,
      step: (by) => this.#inspect(position + by),
      branch: (pick) => this.branch(position, pick),
    });
  }

  /** @param {MouseEvent} event */
  #onClick({ target }) {
    const position = [...this.#shown.values()].findIndex(({ span }) => span === target);
    const isSelecting = getSelection()?.type === "Range";
    const isInspected = target instanceof Element && target.matches(".inspected");
    if (position < 0 || isSelecting || isInspected) closeInspector();
    else this.#inspect(position);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    if (isInspecting() || event.target !== this.root || event.altKey || event.metaKey) return;
    if (!["ArrowLeft", "ArrowRight", "Enter"].includes(event.key)) return;
    event.preventDefault();
    this.#inspect(this.#position);
  }
}
