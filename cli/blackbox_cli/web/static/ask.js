// Shows the page that answers questions about the store.
//
// A question is sent with an id, under which the server keeps its answer. The page saves that id before it sends the
// question, so after Back or a reload it can fetch an answer that was still on its way, and never asks by itself.

const EXAMPLE_QUESTIONS = [
  "Which runs failed?",
  "Why did last night's runs fail?",
  "Which tools give errors?",
  "What is the total cost?",
  "Which agent uses the most tokens?",
];
const MAX_KEPT_QUESTIONS = 10;

/** Show the question box, with the answer to the question in the address if that has been asked. */
function showAskPage(page) {
  const questionInput = h("input.grow", {
    placeholder: "Ask about your runs",
    "aria-label": "Question",
    "data-key": "/",
    maxlength: 4000,
    onkeydown: onEnter((event) => event.repeat || event.isComposing || ask(questionInput.value)),
  });
  const result = h("div", { "aria-live": "polite" });

  /** Draw what is known of the question in the address. */
  function draw() {
    const asked = keptQuestion(page.query.q);
    update(result, asked && askedCard(asked, () => ask(asked.question, { again: true })));
  }

  /** Show a question's answer. One that is under way, or that a model was called for, is not asked twice. */
  async function ask(typed, { again = false } = {}) {
    const question = typed.trim();
    if (!question) return;
    page.updateQuery({ q: question });
    saveDraft("question.address", question);
    const asked = keptQuestion(question);
    const isUnderWay = asked && !asked.answer && !asked.problem;
    if (isUnderWay || (asked?.answer?.called_model && !again)) {
      draw();
      return;
    }
    // If the connection broke, the server may have the answer all the same.
    const id = asked?.wasCutOff ? asked.id : crypto.getRandomValues(new Uint32Array(4)).join("-");
    await awaitAnswer({ question, id, at: Date.now() }, post("ask", { question, id }));
  }

  /** Keep and draw a question as under way, and then with its answer or with what went wrong. */
  async function awaitAnswer({ question, id, at }, reply) {
    const asked = { question, id, at };
    keepQuestion(asked);
    draw();
    try {
      const answer = await reply;
      keepQuestion({ ...asked, answer, problem: !answer && "The server has no answer. It may have been restarted." });
    } catch (error) {
      keepQuestion({ ...asked, problem: error.message, wasCutOff: !isConnected });
    }
    draw();
  }

  function exampleButton(question) {
    return actionButton("link", question, `example ${question}`, () => {
      questionInput.value = question;
      saveDraft("question", question);
      return ask(question);
    });
  }

  // A link only fills the question in, because answering may cost money. With none, the page is as it was left.
  if (page.query.q && page.query.q !== readDraft("question.address")) {
    saveDraft("question", page.query.q);
    saveDraft("question.address", page.query.q);
  }
  page.updateQuery({ q: readDraft("question.address") });
  const askButton = actionButton("primary", "Ask", "ask", () => ask(questionInput.value));
  const toolbar = h(".toolbar", withDraft("question", questionInput), askButton);
  const examples = chipRow(EXAMPLE_QUESTIONS, exampleButton);
  page.show("Ask", h(".page.narrow", h("h1", "Ask the store"), toolbar, examples, result));
  questionInput.focus();
  draw();
  for (const asked of readDraft("questions", [])) {
    if (!asked.answer && (!asked.problem || asked.wasCutOff)) {
      awaitAnswer(asked, getJson(`ask/${asked.id}`));
    }
  }
}

/** Return what is kept of a question: its `id`, when it was asked, and its `answer` or `problem` once there is one. */
function keptQuestion(question) {
  return readDraft("questions", []).find((asked) => asked.question === question);
}

/** Keep a question in the place of the same one, among the latest few. */
function keepQuestion(asked) {
  const others = readDraft("questions", []).filter(({ question }) => question !== asked.question);
  saveDraft("questions", [asked, ...others].slice(0, MAX_KEPT_QUESTIONS));
}

/** Build the card with a question, and with its answer and citations once they are there. */
function askedCard({ question, at, answer, problem }, askAgain) {
  const heading = h("h2.dim", question);
  if (!answer && !problem) return h("section.card", heading, h("p.dim", "Looking…"));
  const againButton = actionButton("link", "Ask again", `ask again ${question}`, askAgain);
  if (problem) return h("section.card", heading, h("p.error", prose(problem)), againButton);
  let source = answer.queries.length > 0 && "Counted from the store.";
  if (answer.model) source = `Answered by ${answer.model}, which can be wrong.`;
  const time = new Date(at).toLocaleTimeString([], { timeStyle: "short" });
  return h(
    "section.card",
    heading,
    h("p.text.answer", linkCitations(answer.answer, answer.citations)),
    noteList(answer.notes),
    answer.citations.length > 0 && h("ol.citations", answer.citations.map(citationItem)),
    h("p.dim.asked", source, ` Asked at ${time}. `, againButton),
  );
}

/** Split a text into children in which each "[1]" links to the run that it cites. */
function linkCitations(text, citations) {
  return text.split(/(\[\d+\])/).map((part) => {
    const citation = citations.find(({ number }) => `[${number}]` === part);
    return citation?.run ? runLink(citation.run, { step: citation.step }, part) : namesAsCode(part);
  });
}

/** Split a text into children with what stands in backticks as code. It quotes recordings, so nothing is reworded. */
function namesAsCode(text) {
  return text.split(/(?<!`)`([^`\n]+)`(?!`)/).map((part, index) => (index % 2 === 1 ? h("code", part) : part));
}

/** Build one citation, with a link to its run or step, or to its agent's runs. */
function citationItem({ number, text, run, step, agent }) {
  let link = run && runLink(run, { step }, step ? `Open step ${step}` : "Open the run");
  if (agent) link = h("a", { href: addressOf("runs", { name: agent }) }, "List its runs");
  return h("li", { value: number }, h("span.text", namesAsCode(text)), " ", link);
}
