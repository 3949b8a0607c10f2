# Save as .github/workflows/pins.yml. The project's own requirements must include Blackbox.
name: pins
on: pull_request
permissions:
  contents: read
jobs:
  pins:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt
      - name: Replay the pins, and carry changed ones on live if there is a key
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: blackbox ci run ${OPENAI_API_KEY:+--live --max-cost 2} --junit pins.xml --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: pins
          path: pins.xml
