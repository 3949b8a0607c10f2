// Lists the phrases of the library that name a flag or a command, each with what the page says instead.
//
// In a phrase, {} stands for one word. In its wording, {1} is the first of those words, [name] a field of the Options
// form, *Name* another control, `text` code, and <RUN> or <RUN STEP> a link.
// A command that has no wording here is shown as code.

const PAGE_WORDING = [
  // The check
  [
    "Give one with --expected VALUE, --contains TEXT, --check module:function, --check 'SHELL COMMAND' or " +
      "--judge REQUIREMENT (in Python: check=, expected=, contains=)",
    "Say what a pass would contain with *Mark*, or fill in [contains] or [check]",
  ],
  ["with --expected, --contains, --check or --judge", "with *Mark*, [contains] or [check]"],
  ["with --expected, --contains or --check", "with *Mark*, [contains] or [check]"],
  ["with --check, --expected or --contains", "with *Mark*, [contains] or [check]"],
  ["or --judge with a requirement", "or `judge:` and a requirement"],
  ["Name one, or mark it: blackbox mark {} fail", "Open one, or say with *Mark* that this one failed."],
  ["Name it with --check module:function", "Name it in [check]"],
  ["Name it with --tools MODULE", "Name it in [tools]"],

  // The limits
  ["was reached (--max-calls)", "was reached ([max_calls])"],
  ["was reached (--max-cost)", "was reached ([max_cost])"],
  ["--max-cost cannot be kept: the model", "[max_cost] cannot be kept: the model"],
  ["so --max-cost cannot be kept", "so [max_cost] cannot be kept"],
  ["or use --max-calls", "or empty that field and use [max_calls]"],

  // Held tools
  ["its tools (--tools MODULE)", "its tools ([tools])"],
  ["stub it (--stub {}=JSON)", "give `{1}` a result ([stubs])"],
  ["stub them (--stub {}=JSON)", "give them results ([stubs])"],
  ["Give its result with --stub {}=JSON", "Give its result in [stubs]"],
  ["answer it yourself: --stub {}=JSON", "answer it yourself, in [stubs]"],
  ["or: blackbox fork {} {} --result JSON", "or edit <{1} {2}> and give its *Result*"],
  ["yourself: blackbox fork {} {} --text TEXT", "yourself: edit <{1} {2}> and give its *Reply*"],
  ["really run (--allow {})", "really run (add `{1}` to [allow])"],
  ["really run: --allow {}", "really run: add `{1}` to [allow]"],
  ["sent again: --allow {}", "sent again: add `{1}` to [allow]"],
  ["no network: --allow {}", "no network: add `{1}` to [allow]"],
  ["for real: --allow {}", "for real, add `{1}` to [allow]"],
  ["run unconfined: --allow subprocess", "run unconfined, add `subprocess` to [allow]"],
  ["and then --allow {}", "and then add `{1}` to [allow]"],
  ["without --allow {}", "without `{1}` in [allow]"],
  ["give its code: --tools MODULE", "give its code in [tools]"],
  ["give its code: --tools MODULE --allow {}", "give its code in [tools], and add `{1}` to [allow]"],
  ["give its value with --args", "edit the step and give its value under *Arguments*"],
  ["To let it through: --allow-host {}", "To let it through, re-run it from the command line with `--allow-host {1}`"],

  // The agent, and an import's model and tools
  ["Name it with --agent module:function", "Name it in [agent]"],
  ["Name its agent with --agent", "Name its agent in [agent]"],
  ["Give --agent module:function", "Name it in [agent]"],
  ["To run that instead: --agent MODULE:FUNCTION", "To run that instead, name it in [agent]."],
  ["run your own code: --agent MODULE:FUNCTION", "name your own code in [agent]."],
  ["without its code (--agent)", "without its code ([agent])"],
  ["Leave out --agent", "Empty [agent]"],
  ["Choose one with --model", "Choose one in [model]"],
  ["give --model to a re-run", "name a model in [model]"],
  ["give --tools MODULE", "name their module in [tools]"],
  ["To go on: --simulate-user", "To go on, have the model play the user, in [simulate_user]."],
  [
    "A model beside another change, --tools and --simulate-user are for",
    "a model beside another change, [tools] and [simulate_user] are for",
  ],
  ["that is given no --agent", "with nothing in [agent]"],

  // The source and the sandbox
  ["For today's: --today", "For today's, choose that in [as_recorded]."],
  ["or run today's: --today", "or choose today's in [as_recorded]."],
  ["as it was recorded: --as-recorded", "as it was recorded, choose that in [as_recorded]."],
  ["Leave out --today", "Set [as_recorded] back to its first choice"],
  ["To run without one: --no-sandbox", "To run without one, choose None in [sandbox]."],
  ["Leave out --no-sandbox", "Choose a sandbox in [sandbox]"],
  [
    "With --sandbox, only the providers and --allow-host are reached",
    "While [sandbox] insists, only the providers are reached",
  ],
  ["in your own checkout: --trust", "in your own checkout, use the command line with `--trust`."],
  ["here all the same: --trust", "here all the same, use the command line with `--trust`."],

  // The editor
  ["Use --rerun, --messages or --model", "Use *Run again*, *Messages* or *Model*"],
  ["step instead (--messages)", "step's *Messages* instead"],
  ["(--result or --error)", "(*Result* or *Error* in the editor)"],
  ["(--text or --tool-call)", "(*Reply* in the editor)"],
  ["Try --model or --rerun", "Try *Model* or *Run again*"],
  ["use --messages or --model", "use *Messages* or *Model*"],
  ["is sent messages. Use --args", "is sent messages. Use *Arguments*"],
  ["from there: blackbox fork {} {} --rerun", "from there, edit <{1} {2}> and fork with *Run again*."],

  // Other jobs and pages
  ["For the cause without a patch: blackbox diagnose {}", "For the cause without a patch, press *Diagnose*."],
  ["Find one first: blackbox diagnose {}", "Find one first with *Diagnose*."],
  ["Try: blackbox diagnose {}", "Try *Diagnose*."],
  ["To test it: blackbox verify {}", "To test it, use *Verify my edit* under Findings."],
  ["To test that: blackbox verify {}", "To test that, use *Verify my edit* under Findings."],
  ["To prove that: blackbox verify {}", "To prove that, use *Verify my edit* under Findings"],
  ["Give the fix with --rule or --model", "Type the fix as a *Rule*"],
  ["Give one with --rule", "Type one as the *Rule*"],
  ["--apply keeps the secret", "`blackbox fix --apply` keeps the secret"],
  ["stays the run's: blackbox show {}", "stays the run's."],
  ["See them with: blackbox show {}", "They are listed in <{1}>."],
  ["Give a failed run: blackbox runs --fail", "Open a failed run, or say with *Mark* that this one failed."],
  ["List them with: blackbox runs", "They are listed under *Runs*."],
  ["List them with: blackbox patterns", "They are listed under *Patterns*."],
  ["List them with: blackbox claim list", "They are listed under *Evidence*."],
  ["List them with: blackbox edits", "They are listed under *Evidence*."],
  ["List them with: blackbox decide", "Those that wait are under *Live*."],
  ["List them with: blackbox guardian incidents", "The open ones are under *Live*."],
  ["nor a run. See: blackbox decide", "nor a run. Those that wait are under *Live*."],
  ["Ways forward: blackbox guardian approve|deny {} --resume", "Approve or deny it under *Live*, and resume it."],
  ["until: blackbox guardian approve {}", "until that is approved under *Live*"],
  [
    "blackbox resume {} with --result JSON if it happened, --error TEXT if it failed, or --rerun",
    "`blackbox resume {1}` with `--result JSON` if it happened, `--error TEXT` if it failed, or `--rerun`",
  ],
  ["If that is safe, add --force", "If that is safe, run `blackbox resume` with `--force`"],
  ['as in: blackbox ask "why did last night\'s runs fail?"', "such as why last night's runs failed."],

  // Claims and imports
  ["set stream_options.include_usage", "set `stream_options.include_usage`"],
  ["Say which run wrote it, with --run", "Say which run wrote it"],
  ["give the cited one with --value", "give the cited one with `blackbox claim add --value`"],
  ["Give --cite, --on or both", "Say what it cites, which claims it rests on, or both"],
  ["with --cite FILE#FIELD, step:N#FIELD or output", "by citing `FILE#FIELD`, `step:N#FIELD` or `output`"],
  ["decides the outcome, give --score:", "decides the outcome, import it with the outcome in a key:"],
  ["Give either --failed or a key that decides", "Import it either as failed or by a key that decides"],
  ["or pull them with --since", "or pull them with `blackbox import --since`"],
  ["Use: cat events/*.json | blackbox import -", "Use: `cat events/*.json | blackbox import -`"],
];
