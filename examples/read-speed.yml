# Compares the requirements.txt of a pull request with that of its base branch.
# Set DBTHROUGHPUT to the address and commit of your clone of this project. It stands here because a
# pull request from a fork gets no repository variables.
name: read-speed
on: pull_request
jobs:
  compare:
    runs-on: ubuntu-latest
    env:
      DBTHROUGHPUT: git+https://github.com/OWNER/dbthroughput@COMMIT
      BASE: ${{ github.event.pull_request.base.sha }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install both sides
        run: |
          git show "$BASE:requirements.txt" > base-requirements.txt
          python -m venv old && old/bin/pip install "$DBTHROUGHPUT" -r base-requirements.txt
          python -m venv new && new/bin/pip install "$DBTHROUGHPUT" -r requirements.txt
      - name: Compare
        run: |
          new/bin/dbthroughput generate ci.lmdb --type lmdb --records 100k --value-size 3kB
          new/bin/dbthroughput compare ci.lmdb ci.lmdb --engine python --cache warm \
            --baseline-args "--python old/bin/python" \
            --output "markdown:$GITHUB_STEP_SUMMARY" --output read-speed.html --output read-speed.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: read-speed
          path: read-speed.*
