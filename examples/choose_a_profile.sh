#!/bin/sh
# Compare two ranking profiles on labelled questions, then see why one of them found an answer.
#
#   sh examples/choose_a_profile.sh
set -eu
sample=$(dirname "$0")/sample
SCOPEFUSE_DATA=$(mktemp -d)/store
export SCOPEFUSE_DATA

scopefuse ingest "$sample/memories.csv"

# Six questions prove little: read the intervals in profile-report/report.html before you believe a gain.
scopefuse replay --profile classic --profile contextual --queries "$sample/queries.jsonl" --qrels "$sample/qrels.tsv" --out profile-report

scopefuse search trip "What does Mei want on the flight?" --limit 1 --explain
