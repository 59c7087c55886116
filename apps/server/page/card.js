// One reply on the page: its text, its digest and figures, and what can be done with its record.
import { button, element, setText } from "./dom.js";
import { coldReply, verdictOf } from "./replay.js";
import { generate } from "./reply.js";
import { TextView } from "./text_view.js";
import { counted, messageOf } from "./words.js";

/** @typedef {import("./reply.js").Reply} Reply */

/** @param {Reply} reply */
function figuresOf({ state, tokens, inherited, drawn, record, tokensPerSecond, seed }) {
  if (state === "running" && drawn === 0) return ["Waiting for the first token"];
  if (state === "finished" && !record) return ["It ends with your pick"];
  const drafted = tokens.slice(inherited).filter((token) => token.drafted).length;
  const figures = [counted(drawn, inherited ? "new token" : "token")];
  if (drafted) figures.push(`${drafted} drafted`);
  if (tokensPerSecond) figures.push(`${tokensPerSecond.toFixed(tokensPerSecond < 10 ? 1 : 0)} tokens/s`);
  if (seed) figures.push(`seed ${seed}`);
  if (record?.values.finish_reason === "length") figures.push("cut at its limit");
  if (record?.values.finish_reason === "cancelled") figures.push("cancelled");
  if (state === "stopped") figures.push("stopped, so it has no record");
  return figures;
}

export class Card {
  header = element("header", "");
  #digest = element("code", "digest");
  #figures = element("p", "figures");
  #verdict = element("p", "verdict");
  #replay = button("quiet", () => this.#toggleReplay(), "Replay cold");
  #save = button("quiet", () => this.reply.record?.save(), "Save record");
  #stop = button("quiet", () => this.reply.stop(), "Stop");
  /** @type {Reply | null} */
  #replaying = null;
  #frame = 0;

  /**
   * @param {Reply} reply
   * @param {string} title
   * @param {TextView["branch"]} branch
   * @param {number} parting
   */
  constructor(reply, title, branch, parting) {
    this.reply = reply;
    this.title = title;
    this.text = new TextView(reply, branch, parting);
    this.header.append(element("h3", "", title));
    this.#digest.title = "The digest: a hash of the ids that were drawn";
    this.#verdict.setAttribute("role", "status");
    const actions = element("div", "actions", this.#digest, this.#replay, this.#save, this.#stop);
    const footer = element("footer", "", actions, this.#figures, this.#verdict);
    this.root = element("article", "card", this.header, this.text.root, footer);
    reply.addEventListener("change", () => {
      this.#frame ||= requestAnimationFrame(() => this.#update());
    });
    this.#update();
  }

  stop() {
    this.reply.stop();
    this.#replaying?.stop();
  }

  /**
   * @param {"" | "holds" | "fails"} kind
   * @param {string} text
   */
  say(kind, text) {
    this.#verdict.dataset.kind = kind;
    setText(this.#verdict, text);
  }

  #update() {
    const { state, record, failure, inherited } = this.reply;
    this.#frame = 0;
    this.text.update();
    this.root.dataset.state = state;
    this.text.root.ariaBusy = String(state === "running");
    setText(this.#digest, record?.values.digest ?? "");
    this.#figures.replaceChildren(...figuresOf(this.reply).map((figure) => element("span", "", figure)));
    this.#replay.hidden = !record;
    this.#save.hidden = !record;
    this.#stop.hidden = state !== "running" || !inherited;
    if (failure) this.say("fails", failure);
  }

  async #toggleReplay() {
    const { record } = this.reply;
    if (this.#replaying || !record) return this.#replaying?.stop();
    try {
      const cold = await coldReply(record);
      const showProgress = () =>
        this.say("", `Replaying: ${cold.drawn} of ${counted(record.values.ids.length, "token")}`);
      this.#replaying = cold;
      this.#verdict.ariaBusy = "true";
      setText(this.#replay, "Stop replay");
      cold.addEventListener("change", showProgress);
      showProgress();
      await generate([cold]);
      if (cold.record && cold.record.values.finish_reason !== "cancelled") {
        const { holds, text } = verdictOf(record, cold.record);
        this.say(holds ? "holds" : "fails", text);
      } else {
        this.say(cold.failure ? "fails" : "", cold.failure || "The replay was stopped.");
      }
    } catch (error) {
      this.say("fails", messageOf(error));
    }
    this.#replaying = null;
    this.#verdict.ariaBusy = "false";
    setText(this.#replay, "Replay cold");
  }
}
