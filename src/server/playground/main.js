// The playground's controls.
import { call, curlCommand, setKey } from "./client.js";
import { Slip, format, parse } from "./json.js";
import { drawResult, summarise } from "./result.js";

const ROUTE = "v1/systemone";
const RETRY_MS = 1000;
const EXAMPLE_CONTEXT = "I was charged twice for my order. Please send the money back today.";
const EXAMPLE_WORKFLOW = `{"questions": {
  "team": {"type": "choice", "instructions": "Which team should handle this message?", "criteria": {
    "shipping": "Deliveries and lost parcels",
    "billing": "Payments, charges and invoices",
    "technical": "Errors and crashes in the app"}},
  "refund": {"type": "noul", "instructions": "The customer should get a refund."},
  "urgency": {"type": "score", "instructions": "How soon does the customer need a reply?",
    "criteria": ["Within a week", "Within a day", "Within an hour"]}}}`;

const $ = (id) => document.getElementById(id);
const context = $("context");
const editor = $("workflow");

let start = null; // once connected: the first workflow's `text` and `questions`, `isSaved` and `isCalibrated`
let running = null; // the AbortController of the newest run
let shownBody = null; // of the request whose answers are shown
let slipOffset = 0;
let beforeReset = null; // the editor's text, until it is edited again

function say(status, error = "") {
  $("status").textContent = status;
  $("error").textContent = error;
}

function showSlip(slip) {
  $("slip").hidden = !slip;
  $("slip-text").textContent = slip?.message ?? "";
  editor.setAttribute("aria-invalid", Boolean(slip));
  slipOffset = slip?.offset;
}

// The request that the two boxes make. Throws a Slip.
function readRequest() {
  const text = editor.value;
  const { value, span } = parse(text);
  const questions = value instanceof Map && value.get("questions");
  const [first, last] = span(["questions"]);
  if (!(questions instanceof Map)) throw new Slip(text, first, 'a workflow is {"questions": {…}}');
  const isEdited = format(questions) !== start.questions;
  const isRaw = isEdited && start.isCalibrated;
  const members = [`"state": ${JSON.stringify(context.value)}`];
  if (isRaw) members.push('"calibrate": false');
  if (isEdited || !start.isSaved) members.push(`"questions": ${text.slice(first, last)}`);
  const slipAt = (path, problem) => new Slip(text, span(path)[0], `${path.join(".")}: ${problem}`);
  return { body: `{${members.join(",\n  ")}}`, text, questions, isEdited, isRaw, slipAt };
}

function describeWorkflow(isEdited) {
  if (isEdited) return start.isCalibrated ? "Edited, so it runs without the calibration" : "Edited";
  if (!start.isSaved) return "An example";
  return start.isCalibrated ? "The server's, calibrated" : "The server's";
}

// Brings all that depends on the two boxes up to date. Returns their request, or null if they make none.
function refresh() {
  if (!start) return null;
  let request = null;
  try {
    request = readRequest();
    showSlip(null);
  } catch (slip) {
    showSlip(slip);
  }
  $("workflow-note").textContent = describeWorkflow(request?.isEdited ?? true);
  $("reset").hidden = editor.value === start.text && beforeReset === null;
  $("reset").textContent = beforeReset === null ? "Reset" : "Undo reset";
  $("curl").value = request ? curlCommand(ROUTE, request.body) : "";
  $("copy").disabled = !request;
  $("copy").textContent = "Copy curl command";
  $("outdated").hidden = shownBody === null || shownBody === request?.body;
  return request;
}

// The last run's error may no longer hold.
function noteEdit() {
  if (start) $("error").textContent = "";
  refresh();
}

function showResult(parts, body) {
  $("result").replaceChildren(...parts);
  $("result").setAttribute("aria-busy", false);
  shownBody = body;
  refresh();
  // On a narrow screen the answers are below the editor.
  if ($("reply").getBoundingClientRect().top > innerHeight / 2) $("reply").scrollIntoView();
}

function showFailure(message) {
  say("", message);
  showResult([], null);
}

function askForKey(refusal) {
  say("Waiting for the key");
  $("key-form").hidden = false;
  $("key-error").textContent = refusal.message;
  $("key").focus();
}

async function run() {
  if (!start) return;
  running?.abort();
  const { signal } = (running = new AbortController());
  const request = refresh();
  if (!request) return showFailure(`The workflow cannot be read. ${$("slip-text").textContent}`);
  if (!context.value.trim()) {
    showFailure("Type a context first.");
    return context.focus();
  }
  say("Running…");
  $("result").setAttribute("aria-busy", true);
  try {
    const exchange = await call(ROUTE, request.body, signal);
    if (signal.aborted) return;
    say(summarise(exchange.reply));
    showResult(drawResult(exchange, request), request.body);
  } catch (refusal) {
    if (signal.aborted) return;
    const slip = refusal.path?.[0] === "questions" && request.slipAt(refusal.path, refusal.message);
    showFailure(slip ? `The server refused the workflow. ${slip.message}` : refusal.message);
    if (slip && editor.value === request.text) showSlip(slip);
    if (refusal.status === 401) askForKey(refusal);
  }
}

async function savedWorkflow() {
  try {
    return (await call("v1/workflow")).reply;
  } catch (refusal) {
    if (refusal.status !== 404) throw refusal;
    return null;
  }
}

async function connect() {
  let saved;
  try {
    $("model").textContent = (await call("v1/models")).reply.get("data")[0].get("id");
    saved = await savedWorkflow();
  } catch (refusal) {
    if (refusal.status === 401) return askForKey(refusal);
    if (refusal.status === 503) say("Waiting for the model to load…");
    else say("Trying again…", refusal.message);
    return setTimeout(connect, RETRY_MS);
  }
  const questions = (saved ?? parse(EXAMPLE_WORKFLOW).value).get("questions");
  const text = format(new Map([["questions", questions]]));
  start = { text, questions: format(questions), isSaved: saved !== null, isCalibrated: saved?.get("calibrated") };
  editor.value ||= text;
  if (!saved) context.value ||= EXAMPLE_CONTEXT;
  $("run").disabled = false;
  say("Ready to run");
  refresh();
}

// A page that came over plain HTTP from another machine has no navigator.clipboard.
async function copyCommand() {
  let copied = true;
  try {
    await navigator.clipboard.writeText($("curl").value);
  } catch {
    $("curl-box").open = true;
    $("curl").focus();
    $("curl").select();
    copied = document.execCommand("copy");
  }
  $("copy").textContent = copied ? "Copied" : "Selected: press Ctrl+C";
}

$("run").addEventListener("click", run);
$("copy").addEventListener("click", copyCommand);
context.addEventListener("input", noteEdit);

editor.addEventListener("input", () => {
  beforeReset = null;
  noteEdit();
});

$("reset").addEventListener("click", () => {
  [editor.value, beforeReset] = beforeReset === null ? [start.text, editor.value] : [beforeReset, null];
  noteEdit();
});

$("show-slip").addEventListener("click", () => {
  // Taking the focus scrolls to a caret, but not to a selection.
  editor.setSelectionRange(slipOffset, slipOffset);
  editor.focus();
  editor.setSelectionRange(slipOffset, slipOffset + 1);
});

$("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey($("key").value.trim());
  $("key").value = "";
  $("key-form").hidden = true;
  context.focus();
  connect();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  if (!event.repeat) run();
});

connect();
