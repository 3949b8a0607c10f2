// Shows the page that answers questions about the store.

const EXAMPLE_QUESTIONS = [
  "Why did last night's runs fail?",
  "Which tools give errors?",
  "What did today's runs cost?",
];

// Kept so that coming back from a cited run does not need the question to be asked again.
let lastAnswer = null;

/** Show the question box, with the last answer if the address holds the same question. */
function showAskPage(page) {
  const questionInput = h("input.grow", {
    placeholder: "Ask about your runs",
    "aria-label": "Question",
    "data-key": "/",
    onkeydown: onEnter(ask),
  });
  const result = h("div", { "aria-live": "polite" });

  async function ask() {
    const question = questionInput.value;
    if (!question.trim()) return;
    page.updateQuery({ q: question });
    fill(result, h("p.dim", "Looking…"));
    try {
      lastAnswer = await post("ask", { question });
    } finally {
      fill(result);
    }
    fill(result, answerCard(lastAnswer));
  }

  function exampleButton(question) {
    return button("link", question, () => {
      questionInput.value = question;
      ask();
    });
  }

  // A link only fills the question in, because answering costs money.
  questionInput.value = page.query.q ?? "";
  if (lastAnswer?.question === questionInput.value) fill(result, answerCard(lastAnswer));
  const toolbar = h(".toolbar", questionInput, button("primary", "Ask", ask));
  const examples = chipRow(EXAMPLE_QUESTIONS, exampleButton);
  page.show("Ask", h(".page.narrow", h("h1", "Ask the store"), toolbar, examples, result));
  questionInput.focus();
}

/** Build the card with an answer and its citations. */
function answerCard({ answer, citations, notes, model }) {
  return h(
    "section.card",
    h("p.text.answer", linkCitations(answer, citations)),
    h("ol.citations", citations.map(citationItem)),
    noteList(notes),
    model && h("p.dim", `Answered by ${model}, which can be wrong.`),
  );
}

/** Split a text into children in which each "[1]" links to the run that it cites. */
function linkCitations(text, citations) {
  return text.split(/(\[\d+\])/).map((part) => {
    const citation = citations.find(({ number }) => `[${number}]` === part);
    return citation?.run ? runLink(citation.run, { step: citation.step }, part) : part;
  });
}

/** Build one citation, with a link to its run or step. */
function citationItem({ number, text, run, step }) {
  const label = step ? `Open step ${step}` : "Open the run";
  return h("li", { value: number }, h(".text", text), run && runLink(run, { step }, label));
}
