// Draws a reply. Every string becomes a text node, and never markup.
import { format } from "./json.js";

// A choice with more options than the first shows as many as the second, and folds the rest away.
const MOST_UNFOLDED = 10;
const LEADERS = 5;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Right-to-left text does not reorder its neighbours.
const own = (value) => element("bdi", "", typeof value === "string" ? value : format(value));

function percent(probability) {
  if (probability > 0 && probability < 0.001) return "<0.1%";
  if (probability > 0.999 && probability < 1) return ">99.9%";
  return `${(100 * probability).toFixed(1)}%`;
}

function bars(options, likeliest) {
  const rows = options.map(([label, probability, meaning]) => {
    const fill = element("span", "fill");
    fill.style.width = `${100 * probability}%`;
    const name = element("span", "label", own(label));
    if (meaning !== undefined) name.append(" ", element("span", "quiet", own(meaning)));
    const parts = [name, element("span", "bar", fill), element("span", "share", percent(probability))];
    return element("li", label === likeliest ? "likeliest" : "", ...parts);
  });
  return element("ul", "bars", ...rows);
}

// Each of these returns an answer's verdict, and what goes below it.
const DRAW = {
  noul(answer) {
    const yes = answer.get("noul");
    const verdict = yes > 0.5 ? "yes" : "no";
    return [verdict, bars([["yes", yes]], verdict)];
  },

  choice(answer) {
    const choice = answer.get("choice");
    const options = [...answer.get("probabilities")];
    if (options.length <= MOST_UNFOLDED) return [choice, bars(options, choice)];
    options.sort((a, b) => b[1] - a[1]);
    const rest = options.splice(LEADERS);
    const total = rest.reduce((sum, [, probability]) => sum + probability, 0);
    const summary = element("summary", "", `${rest.length} more options, ${percent(total)} together`);
    return [choice, bars(options, choice), element("details", "", summary, bars(rest))];
  },

  score(answer) {
    const legend = answer.get("legend");
    const levels = [...answer.get("probabilities")].map(([level, share]) => [level, share, legend.get(level)]);
    const [likeliest] = levels.reduce((best, level) => (level[1] > best[1] ? level : best));
    return [`${answer.get("score").toFixed(2)} of ${levels.length - 1}`, bars(levels, likeliest)];
  },
};

function card(name, answer, question) {
  const type = answer.get("type");
  const [verdict, ...below] = DRAW[type](answer);
  const head = element("div", "row", element("h3", "grow", own(name)));
  if (answer.get("needs_review")) head.append(element("span", "review", "Needs review"));
  head.append(element("strong", "verdict", own(verdict)));
  const instructions = question?.get("instructions");
  if (instructions) below.unshift(element("p", "quiet", own(instructions)));
  return element("li", `card ${type}`, head, ...below);
}

function figures({ reply, roundTripMs, serverMs }) {
  const time = (ms) => (ms < 1000 ? `${ms.toFixed(1)} ms` : `${(ms / 1000).toFixed(2)} s`);
  const usage = reply.get("usage");
  const pairs = [
    ["Round trip", time(roundTripMs)],
    ["In the server", Number.isNaN(serverMs) ? "unknown" : time(serverMs)],
    ["Tokens", usage.get("input_tokens").toLocaleString("en")],
    ["Cached", usage.get("x_cached_tokens").toLocaleString("en")],
  ].map(([name, figure]) => element("div", "", element("dt", "quiet", name), element("dd", "", figure)));
  return element("dl", "figures card", ...pairs);
}

function trust(status, isRaw) {
  const [word, meaning] = status?.startsWith("calibrated")
    ? ["Calibrated.", "Answers below their question's threshold need review."]
    : isRaw
      ? ["Raw probabilities.", "The workflow was edited, so the server's calibration does not apply."]
      : ["Not calibrated.", "These are the model's own probabilities, which are often too sure."];
  const line = element("p", "trust", element("strong", "", word), ` ${meaning} `);
  if (status) line.append(element("code", "quiet", status));
  return line;
}

// `exchange` is what call() returned.
export function drawResult(exchange, { questions, isRaw }) {
  const { reply } = exchange;
  const cards = [...reply.get("answers")].map(([name, answer]) => card(name, answer, questions.get(name)));
  return [figures(exchange), trust(reply.get("probability_status"), isRaw), element("ul", "answers", ...cards)];
}

export function summarise(reply) {
  const answers = [...reply.get("answers").values()];
  const count = answers.length === 1 ? "1 answer" : `${answers.length} answers`;
  if (!answers[0].has("needs_review")) return count;
  return `${count}, ${answers.filter((answer) => answer.get("needs_review")).length} to review`;
}
