// Shows the messages of Blackbox's library, which are written for a terminal, as they should read on a page.

/** Split one of Blackbox's own messages into children, with what it quotes in backticks as code. */
function prose(message) {
  return message.split(/`([^`\n]+)`/).map((part, index) => (index % 2 === 1 ? h("code", part) : part));
}
