// Orders a run's steps for reading, with those that ran inside another, such as a sub-agent's, folded under it.

/** Knows which steps are shown, and in what order. */
class StepTree {
  /** The numbers of the steps that no fold hides, each before those inside it. */
  order = [];
  #steps;
  #draftName;
  #children;
  #unfolded;
  #places = new Map();

  constructor(run) {
    this.#steps = run.steps;
    this.#draftName = `unfolded.${run.id}`;
    this.#children = Map.groupBy(run.steps, (step) => step.parent ?? 0);
    const topSteps = this.#children.get(0) ?? [];
    // Where one step holds the whole run, there would be nothing to read.
    this.#unfolded = new Set(readDraft(this.#draftName, topSteps.length === 1 ? [topSteps[0].number] : []));
    this.#arrange();
  }

  /** Return a step's index in `order`, or that of the step which it is folded into. */
  placeOf(number) {
    return this.#places.get(number) ?? this.#places.get(this.#ancestorsOf(number).find((one) => this.#places.has(one)));
  }

  /** Count the steps that a step is inside of. */
  depthOf(number) {
    return this.#ancestorsOf(number).length;
  }

  /** List every step inside a step, at any depth. */
  stepsInside(number) {
    return (this.#children.get(number) ?? []).flatMap((step) => [step, ...this.stepsInside(step.number)]);
  }

  /** Say whether the steps inside a step are shown. */
  isUnfolded(number) {
    return this.#unfolded.has(number);
  }

  /** Show or hide the steps inside a step. */
  setUnfolded(number, isUnfolded) {
    if (isUnfolded) {
      this.#unfolded.add(number);
    } else {
      this.#unfolded.delete(number);
    }
    saveDraft(this.#draftName, [...this.#unfolded]);
    this.#arrange();
  }

  /** Unfold whatever hides a step. */
  reveal(number) {
    if (this.#places.has(number)) return;
    for (const ancestor of this.#ancestorsOf(number)) this.setUnfolded(ancestor, true);
  }

  /** List the steps that a step is inside of, the innermost first. */
  #ancestorsOf(number) {
    const parent = this.#steps[number - 1]?.parent;
    return parent ? [parent, ...this.#ancestorsOf(parent)] : [];
  }

  /** Work out `order` from the folds. */
  #arrange() {
    const shownUnder = (parent) =>
      (this.#children.get(parent) ?? []).flatMap(({ number }) =>
        this.isUnfolded(number) ? [number, ...shownUnder(number)] : number,
      );
    this.order = shownUnder(0);
    this.#places = new Map(this.order.map((number, index) => [number, index]));
  }
}
